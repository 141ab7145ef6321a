import:
  proto: [fair.proto]
actor_classes:
  - name: player
    observation: {space: fair.Observation}
    action: {space: fair.Action}
trial_params:
  environment: {implementation: test_transitions:Fair}
  actors:
    - {name: alice, actor_class: player, implementation: test_transitions:Fickle}
    - {name: bob, actor_class: player, implementation: test_transitions:Fickle}

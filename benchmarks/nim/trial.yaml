import:
  proto: [nim.proto]
actor_classes:
  - name: player
    observation: {space: nim.Observation}
    action: {space: nim.Take}
trial_params:
  actors:
    - {name: first, actor_class: player}
    - {name: second, actor_class: player}

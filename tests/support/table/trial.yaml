import:
  proto: [table.proto]
environment:
  config_type: table.Config
actor_classes:
  - name: player
    observation: {space: table.Observation}
    action: {space: table.Action}
    config_type: table.PlayerConfig
  - name: judge
    observation: {space: table.Overview}
    gives_feedback: true
trial_params:
  environment:
    implementation: helpers:Table
    config: {ticks: 3}
  actors:
    - {name: alice, actor_class: player, implementation: helpers:One}
    - {name: bob, actor_class: player, implementation: helpers:One}

import:
  proto: [weather.proto]
environment: {config_type: weather.Plan}
actor_classes:
  - name: planner
    observation: {space: weather.Plan}
    action: {space: weather.Plan}
trial_params:
  seed: 77
  max_steps: 5
  environment:
    implementation: "helpers:Weather"
    config: {rain: 9, regions: [{name: north, stock: {oats: 2}}], wind: -3, moods: {true: WILD}}
  actors:
    - {name: planner, actor_class: planner, implementation: random, endpoint: local}

import:
  proto: [orders.proto]
actor_classes:
  - name: trader
    observation: {space: orders.Book}
    action: {space: orders.Action}
trial_params:
  environment: {implementation: "helpers:Orders"}
  actors:
    - {name: trader, actor_class: trader, implementation: random, endpoint: local}

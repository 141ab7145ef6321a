import:
  proto: [werewolf.proto]
environment:
  config_type: werewolf.Config
actor_classes:
  - name: player
    observation: {space: werewolf.Observation}
    action: {space: werewolf.Action}
bounds:
  werewolf.Config.wolves: {min: 0, max: 3}
  werewolf.Config.talk_rounds: {min: 0, max: 10}
trial_params:
  environment: {implementation: werewolf, endpoint: local}
  actors:
    - {name: p1, actor_class: player, implementation: random, endpoint: local}
    - {name: p2, actor_class: player, implementation: random, endpoint: local}
    - {name: p3, actor_class: player, implementation: random, endpoint: local}
    - {name: p4, actor_class: player, implementation: random, endpoint: local}
    - {name: p5, actor_class: player, implementation: random, endpoint: local}
    - {name: p6, actor_class: player, implementation: random, endpoint: local}
    - {name: p7, actor_class: player, implementation: random, endpoint: local}

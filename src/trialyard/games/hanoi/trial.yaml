import:
  proto: [hanoi.proto]
environment:
  config_type: hanoi.Config
actor_classes:
  - name: player
    observation: {space: hanoi.Observation}
    action: {space: hanoi.MoveDisk}
bounds:
  hanoi.Config.disks: {min: 1, max: 32}
  hanoi.Observation.pegs: {min: 0, max: 2, length: disks}
  hanoi.MoveDisk.from_peg: {min: 0, max: 2}
  hanoi.MoveDisk.to_peg: {min: 0, max: 2}
trial_params:
  environment:
    implementation: hanoi
    endpoint: local
    config: {disks: 3}
  actors:
    - {name: player, actor_class: player, implementation: random, endpoint: local}

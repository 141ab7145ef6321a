import:
  proto: [tictactoe.proto]
actor_classes:
  - name: player
    observation: {space: tictactoe.Observation}
    action: {space: tictactoe.PlaceMark}
bounds:
  tictactoe.Observation.board: {length: 9}
  tictactoe.PlaceMark.cell: {min: 1, max: 9}
trial_params:
  environment: {implementation: tictactoe, endpoint: local}
  actors:
    - {name: x, actor_class: player, implementation: random, endpoint: local}
    - {name: o, actor_class: player, implementation: random, endpoint: local}

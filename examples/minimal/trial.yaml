import:
  proto: [game.proto]
actor_classes:
  - name: player
    observation: {space: game.Observation}
    action: {space: game.Action}

trial_params:
  max_steps: 100
  environment: {implementation: "game:GuessTheNumber"}
  actors:
    - {name: player, actor_class: player, implementation: "game:Bisect"}

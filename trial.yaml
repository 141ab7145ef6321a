# The spec: which messages the game is played with.
import:
  proto:
    - protos/rps.proto

environment:
  config_type: rps.EnvironmentConfig

trial:
  config_type: rps.TrialConfig

actor_classes:
  - name: player
    observation:
      space: rps.Observation
    action:
      space: rps.PlayerAction

# The parameters: who plays, and where they run.
trial_params:
  environment:
    endpoint: grpc://${ENVIRONMENT_HOST:-127.0.0.1}:${ENVIRONMENT_PORT:-9001}
    implementation: rps
    config:
      target_score: 3
  actors:
    - name: player_1
      actor_class: player
      endpoint: grpc://${AGENT_HOST:-127.0.0.1}:${AGENT_PORT:-9002}
      implementation: random
    - name: player_2
      actor_class: player
      endpoint: grpc://${AGENT_HOST:-127.0.0.1}:${AGENT_PORT:-9002}
      implementation: heuristic

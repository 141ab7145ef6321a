# export TRIALYARD_TOKEN=$(openssl rand -hex 32)
# docker compose up --detach --build --wait
# docker compose run --rm client
x-environment: &environment
  TRIALYARD_TOKEN: ${TRIALYARD_TOKEN:?set it to a long secret}
  LISTEN_HOST: 0.0.0.0
  ORCHESTRATOR_HOST: orchestrator
  ENVIRONMENT_HOST: environment
  AGENT_HOST: agents

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  environment: *environment

x-check: &check
  interval: 10s
  timeout: 10s
  start_period: 30s

services:
  orchestrator:
    <<: *service
    command: [python, -m, orchestrator.main]
    environment:
      <<: *environment
      TRIALYARD_STORE: /data/trials.db
      # The token goes to these two, and to no other endpoint that a trial may name.
      TRIALYARD_OWN_ENDPOINTS: grpc://environment:9001,grpc://agents:9002
    volumes: ["trials:/data"]
    # Without 127.0.0.1, other machines can reach it. Add TLS first, since a token alone travels in the clear.
    ports: ["127.0.0.1:9000:9000"]
    stop_grace_period: 15s
    healthcheck:
      <<: *check
      test: [CMD, trialyard, health, "127.0.0.1:9000"]

  environment:
    <<: *service
    command: [python, -m, environment_service.main]
    healthcheck:
      <<: *check
      test: [CMD, trialyard, health, "127.0.0.1:9001"]

  agents:
    <<: *service
    command: [python, -m, agent_service.main]
    healthcheck:
      <<: *check
      test: [CMD, trialyard, health, "127.0.0.1:9002"]

  page:
    <<: *service
    command: [trialyard, web, --host, 0.0.0.0, --orchestrator, "orchestrator:9000"]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      orchestrator: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/')"]

  client:
    <<: *service
    command: [python, -m, client.main]
    restart: "no"
    profiles: [client]
    depends_on:
      orchestrator: {condition: service_healthy}
      environment: {condition: service_healthy}
      agents: {condition: service_healthy}

volumes:
  trials:

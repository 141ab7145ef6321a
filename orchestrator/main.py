"""The orchestrator. It needs none of the game's code: the services describe themselves."""

import os

import trialyard as ty

if __name__ == "__main__":
    host = os.environ.get("LISTEN_HOST") or "127.0.0.1"
    port = int(os.environ.get("ORCHESTRATOR_PORT") or 9000)
    # Trials are recorded in .trialyard/trials.db, unless TRIALYARD_STORE or store= names another file.
    ty.orchestrate(host=host, port=port)

"""The orchestrator. It needs none of the game's code: the services describe themselves."""

import os

import trialyard as ty

if __name__ == "__main__":
    # Trials are recorded in .trialyard/trials.db, unless TRIALYARD_STORE or store= names another file.
    host = os.environ.get("LISTEN_HOST") or "127.0.0.1"
    ty.orchestrate(host=host, port=int(os.environ.get("ORCHESTRATOR_PORT") or 9000))

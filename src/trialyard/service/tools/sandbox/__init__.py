"""Runs an agent's commands apart from the user's machine: `sandbox.py` has `Sandbox`.

Bubblewrap builds what a sandbox sees (`bubblewrap.py`), and starts one process in it, the keeper (`inside/`). The
keeper holds the folder, runs each command and enforces the limits. Trialyard only sends it requests
(`keeper_process.py`), and so never touches a file that an agent has made.
"""

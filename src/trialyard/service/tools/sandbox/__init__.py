"""Runs an agent's commands apart from the user's machine: `sandbox.py` has `Sandbox`.

Bubblewrap builds what a sandbox sees (`bubblewrap.py`), and starts one process in it, the keeper (`inside/`). The
keeper holds the folder, runs each command and enforces the limits. Trialyard only sends it requests
(`keeper_process.py`), and so never touches a file that an agent has made.

An agent's own program (`program.py`) gets a second bubblewrap and keeper, with the first one's folders (`sharing.py`).
It also sees the user's files that its command names (`command_words.py`), and what those need (`installations.py`),
but nothing that is private (`private_files.py`).
"""

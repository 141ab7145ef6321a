"""Runs a task's hidden tests on what the agent has left in its sandbox."""

import functools
import json
import secrets
from importlib import resources
from typing import Any

import trialyard as ty
from trialyard.games.shell.pruning import Rules
from trialyard.games.shell.task import ShellTask

_KEPT_OUTPUT = 2000  # characters, from the end


async def run_tests(sandbox: ty.Sandbox, task: ShellTask, timeout: float) -> tuple[bool, dict[str, Any]]:
    """Returns whether the tests pass, and what the result's info says of them."""
    own = f".scoring-{secrets.token_hex(8)}"  # the agent cannot have prepared a folder whose name it does not know
    rules = Rules(task.instruction, list(task.files), list(task.tests), task.submit)
    await sandbox.add({f"{own}/pruning.py": _source("pruning.py"), f"{own}/rules.json": json.dumps(vars(rules))})
    pruned = await sandbox.run(f"python -P {own}/pruning.py", timeout=timeout)
    if pruned.status:  # the agent has left a folder that cannot even be walked through
        return False, {"test_output": f"The folder could not be prepared.\n{str(pruned)[-_KEPT_OUTPUT:]}"}
    restored = {path: content for path, content in task.files.items() if not rules.takes(path)}
    trusted = [*restored, *task.tests]
    guard = {f"{own}/sitecustomize.py": _source("exit_guard.py"), f"{own}/tests.txt": "\n".join(trusted)}
    await sandbox.add({**restored, **task.tests, **guard, f"{own}/home/.keep": ""})
    # Programs read their settings from the home folder, so the tests get a new one.
    variables = f'export HOME="$PWD/{own}/home" PYTHONPATH="$PWD/{own}${{PYTHONPATH:+:$PYTHONPATH}}"'
    result = await sandbox.run(f"{variables}; {task.test_command}", timeout=timeout)
    info: dict[str, Any] = {"test_output": str(result)[-_KEPT_OUTPUT:]}
    if left_out := [path for path in json.loads(pruned.output.splitlines()[-1]) if path not in restored]:
        info["left_out"] = [path.encode(errors="replace").decode() for path in left_out]
    return result.status == 0 and task.expect in result.output, info


@functools.cache
def _source(name: str) -> str:
    return (resources.files(__package__) / name).read_text()

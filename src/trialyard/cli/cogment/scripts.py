"""Runs the scripts of a launch file side by side, until one of them ends."""

import asyncio
import shlex
from collections.abc import Sequence

from trialyard._util.processes import die_with_parent, how_it_ended
from trialyard.cli.child import Child
from trialyard.cli.cogment.install import OWN_COMMAND
from trialyard.cli.supervisor import supervising
from trialyard.cli.terminal import say, warn
from trialyard.cogment.services.launch_file import Script


async def run_scripts(scripts: Sequence[Script], quietness: int) -> int:
    """Runs the scripts until one ends or a stop is requested, and returns the exit status: 1 if one failed.

    `quietness` is how often --quiet was given. At 1 the commands are not printed, at 2 no notes are, and at 3 the
    scripts' output has no labels.
    """
    ready = {script.name: asyncio.Event() for script in scripts}
    width = max(map(len, ready))

    async def run(script: Script) -> bool:
        """Runs a script's commands in turn, once its dependencies are ready, and returns whether all succeeded."""
        prefix = f"{script.name:<{width}} | " if quietness < 3 else ""
        for other in script.depends_on:
            await ready[other].wait()
        # Behind a pipe, Python would hold back the line that the others wait for.
        environment = {"PYTHONUNBUFFERED": "1", **script.environment}
        for words in script.commands:
            if not quietness:
                say(f"{prefix}$ {shlex.join(words)}")
            command = [*OWN_COMMAND, *words[1:]] if words[0] == "cogment" else words
            child = Child(
                script.name,
                command,
                ready_pattern=script.ready_output,
                folder=script.folder,
                environment=environment,
                before_exec=die_with_parent,  # this process opens no gRPC channel, so it may fork
            )
            child.ready = ready[script.name]
            try:
                await child.start(None if script.quiet else prefix)
            except OSError as error:
                warn(f"error: the script '{script.name}' cannot start: {error.filename}: {error.strerror}")
                return False
            started.insert(0, child)  # so a script is stopped before the scripts that it depends on
            if not script.ready_output:
                child.ready.set()
            if status := await asyncio.shield(child.exited):
                warn(f"error: in the script '{script.name}', {shlex.join(words)} {how_it_ended(status)}")
                return False
        if quietness < 2:
            say(f"The script '{script.name}' has finished")
        return True

    async with supervising() as (started, stopped):
        runs = [asyncio.create_task(run(script)) for script in scripts]
        try:
            await asyncio.wait([*runs, stopped], return_when=asyncio.FIRST_COMPLETED)
            none_failed = all(task.result() for task in runs if task.done())
            return 0 if none_failed else 1
        finally:
            for task in runs:
                task.cancel()
            await asyncio.wait(runs)

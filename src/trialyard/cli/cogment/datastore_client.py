"""The commands of `trialyard cogment client trial_datastore`, which work on a running datastore."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO, Any

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.cogment.client_settings import TO_SETTINGS, Settings, client_flags, properties_flag
from trialyard.cli.cogment.flags import Commands, flag, read_properties
from trialyard.cli.terminal import table, warn
from trialyard.errors import InputError

_datastore_flags = options.together(
    client_flags,
    flag("endpoint", "TRIAL_DATASTORE_ENDPOINT", f"Default: {Settings.endpoint}.", **TO_SETTINGS),
    click.pass_obj,
)


@click.group(cls=Commands)
@_datastore_flags
def trial_datastore(_: Settings) -> None:
    """List, delete, export and import a datastore's trials."""


def _in_datastore(settings: Settings, work: Callable[[Callable[..., Any]], Awaitable[Any]]) -> Any:
    """Connects to the datastore, runs `work` with the function that calls its methods, and returns the result."""
    import asyncio

    from trialyard.cogment.calls import connected
    from trialyard.cogment.params import address_of
    from trialyard.wire.security import Security

    async def run() -> Any:
        security = Security.from_environment()
        async with connected(
            "TrialDatastoreSP", "datastore", settings.endpoint, security, seconds=settings.seconds
        ) as call:
            return await work(call)

    address_of(settings.endpoint, "the datastore")  # refuses an endpoint that cannot be dialled
    return asyncio.run(run())


@trial_datastore.command("list_trials")
@click.option("--count", type=click.IntRange(1, 2**32 - 1), default=10, show_default=True, help="At most this many.")
@click.option("--from", "handle", default="", metavar="HANDLE", help="Go on after an earlier list.")
@properties_flag
@_datastore_flags
def list_trials(settings: Settings, count: int, handle: str, properties: str) -> None:
    """List trials, the oldest first."""
    from google.protobuf.json_format import MessageToDict

    import trialyard.cogment.api_pb2 as cog

    request = cog.RetrieveTrialsRequest(trials_count=count, trial_handle=handle, properties=read_properties(properties))
    reply = _in_datastore(settings, lambda call: call("RetrieveTrials", request))
    rows = []
    for trial in reply.trial_infos:
        state = cog.TrialState.Name(trial.last_state)
        pairs = ",".join(f"{key}={value}" for key, value in sorted(trial.params.properties.items()))
        rows.append((trial.trial_id, trial.user_id, state, trial.samples_count, len(trial.params.actors), pairs))
    listed = table(("trial id", "user id", "state", "samples", "actors", "properties"), rows)
    ending = f"{counted(len(rows), 'trial')}. The next are --from {reply.next_trial_handle}"
    settings.show(f"{listed}\n{ending}", MessageToDict(reply))


@trial_datastore.command("delete_trials")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@_datastore_flags
def delete_trials(settings: Settings, ids: tuple[str, ...]) -> None:
    """Delete trials from the datastore. The store keeps its own records of them."""
    import trialyard.cogment.api_pb2 as cog
    from trialyard.cogment.services.samples_file import find_trials

    _in_datastore(settings, lambda call: find_trials(call, ids))  # refuses an unknown id before anything is deleted
    _in_datastore(settings, lambda call: call("DeleteTrials", cog.DeleteTrialsRequest(trial_ids=ids)))
    text = f"Deleted {counted(len(set(ids)), 'trial')}"
    settings.show(text, {"message": text, "trial_ids": ids})


@trial_datastore.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--file", type=click.Path(path_type=Path), help="Default: standard output.")
@_datastore_flags
def export(settings: Settings, ids: tuple[str, ...], file: Path | None) -> None:
    """Write trials to a file in Cogment's format."""
    from contextlib import nullcontext

    from trialyard.cogment.services.samples_file import export_trials
    from trialyard.store.outputs import output_file

    if not file and sys.stdout.isatty():
        raise InputError("an export is not text: give --file, or send the output to a file")
    destination = output_file(file) if file else nullcontext(sys.stdout.buffer)
    with destination as output:
        size = _in_datastore(settings, lambda call: export_trials(call, ids, output))
    text = f"Exported {counted(len(set(ids)), 'trial')}, in {size:,} bytes"
    if file:
        settings.show(text, {"message": text, "bytes": size, "trial_ids": ids, "filepath": str(file)})
    else:
        warn(text)  # standard output holds the export


@trial_datastore.command("import")
@click.option("--file", type=click.File("rb"), default="-", help="Default: standard input.")
@click.option("--prefix", default="", help="Text to put before each trial's id.")
@click.option("--user_id", default="cogment CLI", show_default=True)
@_datastore_flags
def import_(settings: Settings, file: IO[bytes], prefix: str, user_id: str) -> None:
    """Add the trials of an exported file, all or none."""
    from trialyard.cogment.services.samples_file import import_trials

    counts = _in_datastore(settings, lambda call: import_trials(call, file, prefix, user_id))
    total = sum(counts.values())
    text = f"Imported {counted(len(counts), 'trial')}, with {counted(total, 'sample')}"
    trials = [{"trial_id": trial_id, "samples_count": count} for trial_id, count in counts.items()]
    settings.show(text, {"message": text, "samples_count": total, "trials": trials, "filepath": file.name})

"""The commands `trialyard cogment services directory`, `model_registry` and `trial_datastore`, with Cogment's flags."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trialyard.cli import options
from trialyard.cli.cogment.flags import (
    PORT,
    flag,
    logging_flags,
    registration_flags,
    start_logging,
    switch,
    take_registration,
)

if TYPE_CHECKING:
    from trialyard.cogment.discovery import Registration

log = logging.getLogger("trialyard.cogment")


def _server_flags(service: str, port: int) -> options.Decorator:
    """Returns the options that all three services have. `service` is the service's name in the variables."""
    return options.together(
        flag("port", f"{service}_PORT", "The port to listen on.", type=PORT, default=port),
        switch("grpc_reflection", f"{service}_GRPC_REFLECTION", "Not offered."),
        logging_flags,
        click.option("--host", help="Default: every address with --insecure, and otherwise 127.0.0.1."),
        options.security,
        options.insecure,
        options.store,
    )


def _serve(
    name: str,
    running: Any,
    flags: dict[str, Any],
    *,
    registration: "Registration | None" = None,
    types: Sequence[str] = (),
) -> None:
    """Runs a service until Ctrl-C, where the flags say. The other arguments are those of `serve`."""
    from trialyard._util.loops import run_server
    from trialyard.cogment.services.server import serve
    from trialyard.wire.security import Security
    from trialyard.wire.transport import LOOPBACK

    if flags["grpc_reflection"]:
        log.warning("gRPC reflection does not describe Cogment's services: give your tool Cogment's .proto files")
    host = flags["host"]
    if not host:
        host = "0.0.0.0" if Security.from_environment().insecure else LOOPBACK
    run_server(serve(name, running, host, flags["port"], registration=registration, types=types))


@click.command()
@_server_flags("DIRECTORY", 9005)
@flag(
    "registration_lag",
    "DIRECTORY_REGISTRATION_LAG",
    "How long an inquiry waits for a service to register.",
    type=click.FloatRange(0, 86400),
    default=0,
    metavar="SECONDS",
)
@flag(
    "persistence_file",
    "DIRECTORY_PERSISTENCE_FILE",
    "The file that keeps the entries, or empty for none. Default: beside the store.",
    metavar="FILE",
)
@switch("load_balancing", "DIRECTORY_LOAD_BALANCING", "Put each match first in turn, and not always the newest.")
@switch("check_on_inquire", "DIRECTORY_CHECK_ON_INQUIRE", "No effect: every inquiry checks health.")
@switch("force_permanent", "DIRECTORY_FORCE_PERMANENT", "Make every entry permanent.")
def directory(persistence_file: str | None, **flags: Any) -> None:
    """Run a directory, in which services find each other."""
    from trialyard.cogment.services.directory import Directory
    from trialyard.store.location import beside, store_path

    start_logging("directory", flags)
    if persistence_file is None and flags["port"]:
        persistence_file = str(beside(store_path(flags["store"]), f"directory-{flags['port']}.json"))
    service = Directory(
        Path(persistence_file) if persistence_file else None,
        registration_lag=flags["registration_lag"],
        load_balancing=flags["load_balancing"],
        permanent=flags["force_permanent"],
    )
    _serve("directory", service.running(), flags)


@click.command()
@_server_flags("MODEL_REGISTRY", 9002)
@registration_flags("MODEL_REGISTRY")
@flag("archive_dir", "MODEL_REGISTRY_ARCHIVE_DIR", "The store's folder, if no store is named.", metavar="DIR")
@flag(
    "cache_max_items",
    "MODEL_REGISTRY_VERSION_CACHE_MAX_ITEMS",
    "How many unarchived versions a model keeps.",
    type=click.IntRange(1),
    default=100,
)
@flag("sent_version_chunk_size", "MODEL_REGISTRY_SENT_MODEL_VERSION_DATA_CHUNK_SIZE", "No effect.", type=int)
def model_registry(archive_dir: str | None, cache_max_items: int, **flags: Any) -> None:
    """Run a model registry, whose models are the store's weights."""
    from trialyard.cogment.services.model_registry import model_registry
    from trialyard.store.location import store_path

    start_logging("model_registry", flags)
    store = store_path(flags["store"])
    if archive_dir and not (flags["store"] or os.environ.get("TRIALYARD_STORE")):
        store = Path(archive_dir) / store.name
    if archive_dir and any(Path(archive_dir).glob("*/*.data")):
        log.warning("The models that Cogment archived in %s are not read: publish their .data files", archive_dir)
    running = model_registry(store, cache_max_items)
    _serve("model registry", running, flags, registration=take_registration(flags), types=["modelregistry"])


@click.command()
@_server_flags("TRIAL_DATASTORE", 9003)
@registration_flags("TRIAL_DATASTORE")
@flag(
    "file_storage",
    "TRIAL_DATASTORE_FILE_STORAGE_PATH",
    "The file that keeps the samples. Default: beside the store.",
    metavar="FILE",
)
@flag(
    "memory_storage_max_samples_size",
    "TRIAL_DATASTORE_MEMORY_STORAGE_MAX_SAMPLE_SIZE",
    "Without --file_storage: delete the oldest trials beyond this size.",
    type=click.IntRange(0),
    metavar="BYTES",
)
def trial_datastore(file_storage: str | None, memory_storage_max_samples_size: int | None, **flags: Any) -> None:
    """Run a datastore, which takes datalogs and serves their samples."""
    from trialyard.cogment.services.datastore import datastore
    from trialyard.store.location import beside, store_path

    start_logging("trial_datastore", flags)
    path = Path(file_storage) if file_storage else beside(store_path(flags["store"]), "samples")
    running = datastore(path, None if file_storage else memory_storage_max_samples_size)
    _serve("trial datastore", running, flags, registration=take_registration(flags), types=["datastore", "datalog"])

"""The command `trialyard cogment services orchestrator`, with the flags and variables of Cogment's own."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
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
from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard.runtime.orchestrator import Orchestrator

log = logging.getLogger("trialyard.cogment")


@click.command()
@flag("lifecycle_port", "LIFECYCLE_PORT", "For controllers, and Trialyard's own clients.", type=PORT, default=9000)
@flag("actor_port", "ACTOR_PORT", "For client actors.", type=PORT, default=9000)
@flag("params", "DEFAULT_PARAMS_FILE", "The default trial parameters.", metavar="FILE")
@flag("pre_trial_hooks", "PRE_TRIAL_HOOKS", "Hooks to call, in order.", multiple=True, metavar="grpc://HOST:PORT[,...]")
@flag("status_file", "STATUS_FILE", "Gets I on starting, R when ready and T after a clean stop.", metavar="FILE")
@flag("private_key", "PRIVATE_KEY_FILE", "For TLS, both served and dialled.", metavar="FILE")
@flag("root_cert", "ROOT_CERT_FILE", "The CA that peers' certificates must come from.", metavar="FILE")
@flag("trust_chain", "TRUST_CHAIN_FILE", "The orchestrator's certificate.", metavar="FILE")
@flag("prometheus_port", "ORCHESTRATOR_PROMETHEUS_PORT", "Serve Trialyard's metrics.", type=PORT, default=0)
@logging_flags
@flag(
    "gc_frequency",
    "GC_FREQUENCY",
    "Ended trials leave the list of trials once in this many starts.",
    type=click.IntRange(1),
    default=10,
)
@registration_flags("ORCHESTRATOR")
@switch("directory_auto_register", "ORCHESTRATOR_DIRECTORY_AUTO_REGISTER", "Register in the directory.", default=True)
@flag("actor_web_port", "WEB_PROXY_PORT", "Not served: there is no gRPC-Web.", type=PORT, default=0)
@click.option("--spec", metavar="FILE", help="The cogment.yaml that records are decoded with. Default: --params.")
@click.option("--host", help="Default: every address with mutual TLS or --insecure, and otherwise 127.0.0.1.")
@options.insecure
@options.store
@options.endpoints
def orchestrator(status_file: str | None, actor_web_port: int, **flags: Any) -> None:
    """Run an orchestrator for a Cogment application, until Ctrl-C."""
    from trialyard.runtime.orchestrator import run_orchestrator

    start_logging("orchestrator", flags)
    if actor_web_port:
        log.warning(
            "There is no gRPC-Web, so nothing listens on port %d. See docs/guides/operations/cogment.md", actor_web_port
        )
    with _status(status_file) as report:
        report("I")
        run_orchestrator(_build(**flags), on_ready=lambda: report("R"))
        report("T")


def _build(
    lifecycle_port: int,
    actor_port: int,
    params: str | None,
    spec: str | None,
    pre_trial_hooks: tuple[str, ...],
    private_key: str | None,
    root_cert: str | None,
    trust_chain: str | None,
    prometheus_port: int,
    gc_frequency: int,
    host: str | None,
    store: str | None,
    directory_auto_register: bool,
    **directory_flags: Any,
) -> "Orchestrator":
    """Returns an orchestrator, not yet running, with a gateway that is set up as Cogment's flags say."""
    import dataclasses
    import functools

    from trialyard.cogment.gateway.extension import Gateway
    from trialyard.cogment.gateway.lifecycle import Settings
    from trialyard.cogment.params import address_of, load_defaults
    from trialyard.runtime.orchestrator import Orchestrator, extend
    from trialyard.spec.notation import is_discovered
    from trialyard.spec.spec import Spec, compiled
    from trialyard.wire.security import Security
    from trialyard.wire.transport import LOOPBACK

    # The flag may be given several times, and each value may list several hooks.
    hooks = [hook.strip() for hook in ",".join(pre_trial_hooks).split(",") if hook.strip()]
    registration = take_registration(directory_flags)
    for hook in hooks:
        if not (registration and is_discovered(hook)):
            address_of(hook, "a hook")  # refuses an endpoint that cannot be dialled
    settings = Settings(
        hooks=hooks,
        spec=compiled(Spec.load(spec)) if spec else None,
        gc_frequency=gc_frequency,
        actor_port=None if actor_port == lifecycle_port else actor_port,
        directory=registration.directory if registration else None,
    )
    if params:
        defaults, has_spec = load_defaults(Path(params))
        settings = dataclasses.replace(settings, defaults=defaults)
        if has_spec and not spec:
            try:
                settings = dataclasses.replace(settings, spec=compiled(Spec.load(params)))
            except InputError as error:  # Cogment never reads the file's spec, so its .proto files may not be here
                log.warning("Records will not be decoded: %s", error)
    tls: dict[str, Any] = {}
    if private_key and root_cert and trust_chain:
        tls = {"tls_key": private_key, "tls_ca": root_cert, "tls_cert": trust_chain}
    elif private_key or root_cert or trust_chain:
        raise InputError("TLS needs all of --private_key, --root_cert and --trust_chain")
    security = dataclasses.replace(Security.from_environment(), **tls)
    default_host = "0.0.0.0" if tls or security.insecure else LOOPBACK
    built = Orchestrator(
        port=lifecycle_port,
        host=host or default_host,
        store=store,
        security=security,
        metrics_port=prometheus_port or None,
    )
    gateway = functools.partial(
        Gateway, settings=settings, registration=registration if directory_auto_register else None
    )
    extend(built, gateway, Security(**tls))
    return built


@contextlib.contextmanager
def _status(path: str | None) -> Iterator[Callable[[str], object]]:
    """Yields a function that writes a letter to the status file, or nowhere if there is no such file.

    The file stays open throughout, since it is often a FIFO.
    """
    from trialyard.store.outputs import check_output

    check_output(path or os.devnull)
    try:
        file = open(path or os.devnull, "wb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot write the status file {path}: {error.strerror}") from None

    def report(letter: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # its reader needed only the R
            file.write(letter.encode())

    with file:
        yield report

"""Serves Prometheus metrics, which are counted from the record as it is committed, and so off the tick path."""

from collections.abc import Callable

from trialyard import pb
from trialyard._util.imports import require
from trialyard.core.events import Action, Entry, Step
from trialyard.core.phases import Phase
from trialyard.core.trial import TrialMachine
from trialyard.errors import InputError
from trialyard.orchestrator.engine import Engine
from trialyard.values import REASONS

_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


def serve_metrics(engine: Engine, host: str, port: int) -> tuple[int, Callable[[], None]]:
    """Starts an HTTP server for an engine's metrics. Returns its port, and the function that stops it."""
    require("prometheus_client", "metrics")
    from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    states = Gauge("trialyard_trials", "Trials that have not ended", ["state"], registry=registry)

    def phases() -> list[Phase]:
        trials = list(engine.trials.values())  # a copy, since this runs on the server's thread
        return [trial.phase for trial in trials]

    states.labels("pending").set_function(lambda: sum(phase is Phase.WAITING_FOR_PARTICIPANTS for phase in phases()))
    states.labels("running").set_function(lambda: sum(phase > Phase.WAITING_FOR_PARTICIPANTS for phase in phases()))
    lag = Gauge("trialyard_store_lag_seconds", "How long ago all that had happened was committed", registry=registry)
    lag.set_function(lambda: engine.recorder.lag)
    ended = Counter("trialyard_trials_ended", "Trials that have ended", ["reason"], registry=registry)
    for reason in REASONS.values():
        ended.labels(reason)  # so that each reason is listed from the start, with a count of 0
    ticks = Counter("trialyard_ticks", "Steps that environments have taken", registry=registry)
    latency = Histogram(
        "trialyard_actor_latency_seconds", "From a turn to its answer", buckets=_BUCKETS, registry=registry
    )

    def count(trial: TrialMachine, entries: list[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Action):
                latency.observe(entry.seconds)
        ticks.inc(sum(isinstance(entry, Step) and entry.tick > 0 for entry in entries))
        info = trial.describe()
        if info.state == pb.TRIAL_STATE_ENDED:
            ended.labels(REASONS[info.end.reason]).inc()

    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on port {port} of {host}: {error.strerror}") from None
    engine.recorder.on_collect = count

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return server.server_port, stop

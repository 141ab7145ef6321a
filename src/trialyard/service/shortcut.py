"""Lets a worker play ordinary ticks through an embedded orchestrator without changing threads.

A change of thread costs more than a whole tick. While the orchestrator's thread stands aside for a `Visit`,
the worker takes parcels straight from the orchestrator's outboxes, and hands it the answers itself.
Anything else goes the usual way, and so does everything once the visit is over.
"""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trialyard.service.worker import Visit
from trialyard.wire.stream import Pump

if TYPE_CHECKING:
    from trialyard.service.session import Session

_SECONDS = 0.002  # then the orchestrator's loop gets its turn


def play_on(sessions: Sequence["Session"], visit: Visit) -> None:
    with visit.lock:
        if not visit.is_open:
            return
        # Nothing enters a pipe during the visit, so one that is empty now stays so.
        ends = [(session, far) for session in sessions if (far := _far_end_if_idle(session))]
        if not all(_deliver(session, far) for session, far in ends):
            return
    until, is_busy = time.monotonic() + _SECONDS, True
    while is_busy and time.monotonic() < until:
        is_busy = False
        for session, far in ends:
            with visit.lock:
                parcel = far.outbox.take() if visit.is_open else None
            if parcel is not None:
                is_busy = True
                session.handle(parcel)
                with visit.lock:
                    if not (visit.is_open and _deliver(session, far)):
                        return


def _far_end_if_idle(session: "Session") -> Pump | None:
    """Nothing may overtake what is on its way, in either direction."""
    far, near = session.far_end, session.pump
    if far is None or session.outgoing or near.outbox.holds_any:
        return None
    return far if far.take_rows and far.written == session.handled and far.taken == near.written else None


def _deliver(session: "Session", far: Pump) -> bool:
    """Returns whether the orchestrator took all of the session's answers."""
    while parcel := session.outbox.take():
        if parcel.batch is None and far.take_rows:
            parcel.rows = far.take_rows(parcel)
        if parcel.batch is not None or parcel.rows:
            session.outgoing.append(parcel)
            return False
    return True

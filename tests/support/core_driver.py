"""Runs the state machine with no I/O: every participant is a list of the frames that it was sent."""

from trialyard import pb
from trialyard.core.participants import AnnouncedImplementation, Roster
from trialyard.core.stalls import Stalls
from trialyard.core.trial import TrialMachine
from trialyard.record.codec import encode, expand_routines
from trialyard.wire.codec import Codec, EventBatch
from trialyard.wire.frames import from_service, write_frame

SPEC = pb.Spec(
    actor_classes=[
        pb.ActorClass(name="player", observation_type="O", action_type="A"),
        pb.ActorClass(name="judge", observation_type="O", gives_feedback=True),
    ]
)


def codecs(**flags):
    """The two ends of a stream, once they have greeted each other: the orchestrator's, and the service's."""
    ours, theirs = Codec(peer_is_service=True), Codec(peer_is_service=False)
    ours.decode(pb.Batch(frames=[{"hello": flags}]).SerializeToString())
    theirs.decode(pb.Batch(frames=[{"welcome": flags}]).SerializeToString())
    return ours, theirs


class Driver:
    def __init__(self, params, competitive=True, **announced):
        self.now = 0.0
        self.sent = []
        self.ends = 0
        self.stored = b""
        self.stalls = Stalls()
        self.trial = TrialMachine(params, Roster(params), 1, self.now, self._on_change)
        self.everyone = [self.trial.environment, *self.trial.seats]
        self.by_name = {participant.name: participant for participant in self.everyone}
        self.offer = AnnouncedImplementation(
            pb.Implementation(name="any", spec=SPEC, competitive=competitive, **announced), "spec"
        )

    def send(self, event, size):
        participant, frame = self.everyone[event.slot], write_frame(pb.Frame(), self.to_service(event))
        frame.slot = 0
        if len(frame.actions.seats) == len(self.trial.seats):
            frame.actions.ClearField("seats")
        self.sent.append((participant.name, frame))
        self.trial.on_sent(participant, event, self.now)

    def release(self, slot):
        pass

    def to_service(self, event):
        return event

    def to_orchestrator(self, event):
        return event

    def bind(self, name, history=None):
        participant = self.by_name[name]
        self.trial.bind(participant, self, self.everyone.index(participant), self.offer, self.now, history)

    def receive(self, name, frame):
        event, trial = self.to_orchestrator(from_service(frame, 1024)), self.trial
        trial.receive(self.by_name[name], event, self.now)

    def commit(self, with_routines=False):
        """Returns the whole record so far."""
        log = self.trial.journal.take()
        self.stored += encode(log) if with_routines else b"".join(encode([entry]) for entry in log)
        return expand_routines(pb.Record.FromString(self.stored))

    def wait(self, seconds):
        """Like the orchestrator, it looks at deadlines only when the trial says that it is time to."""
        until = self.now + seconds
        while not self.ends and self.trial.waits.next_check <= until:
            self.now = max(self.now, self.trial.waits.next_check)
            self.trial.on_time(self.now)
        self.now = until

    def _on_change(self, trial):
        self.ends += trial.describe().state == pb.TRIAL_STATE_ENDED


class CompactDriver(Driver):
    """Every event goes through the wire's columns, and the record has routines."""

    def __init__(self, params, **options):
        super().__init__(params, **options)
        self._ours, self._theirs = codecs(columns=True, compact=True)
        self.in_columns = 0

    def to_service(self, event):
        return self._theirs.decode(self._ours.encode(EventBatch([event]))).events[0]

    def to_orchestrator(self, event):
        data = self._theirs.encode(EventBatch([event]))
        self.in_columns += not pb.Batch.FromString(data).frames
        return self._ours.decode(data).events[0]

    def commit(self, with_routines=True):
        return super().commit(with_routines)

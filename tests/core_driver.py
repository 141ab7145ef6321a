"""Runs the state machine with no I/O: every participant is a list of the frames that it was sent."""

from trialyard import pb
from trialyard.core.expiry import expire
from trialyard.core.participants import Offer
from trialyard.core.routine import take_row
from trialyard.core.rows import ACTION, STEP, write_frame
from trialyard.core.stalls import Stalls
from trialyard.core.trial import Trial
from trialyard.wire.parcel import Parcel, decode, encode

SPEC = pb.Spec(
    actor_classes=[
        pb.ActorClass(name="player", observation_type="O", action_type="A"),
        pb.ActorClass(name="judge", observation_type="O", gives_feedback=True),
    ]
)


class Driver:
    def __init__(self, params, competitive=True):
        self.now = 0.0
        self.sent = []
        self.ends = 0
        self.stalls = Stalls()
        self.row = None
        self.trial = Trial(params, 1, self.now, self._on_change)
        self.everyone = [self.trial.environment, *self.trial.seats]
        self.by_name = {participant.name: participant for participant in self.everyone}
        self._offer = Offer(pb.Implementation(name="any", spec=SPEC, competitive=competitive), "spec")

    def frame(self, slot, size=0):
        self.sent.append((self.everyone[slot].name, pb.Frame()))
        return self.sent[-1][1]

    def bind(self, name):
        participant = self.by_name[name]
        self.trial.bind(participant, self, self.everyone.index(participant), self._offer, self.now)

    def receive(self, name, frame):
        self.trial.receive(self.by_name[name], frame, self.now)

    def wait(self, seconds):
        """Like the orchestrator, it looks at deadlines only when the trial says that it is time to."""
        until = self.now + seconds
        while not self.ends and self.trial.next_check <= until:
            self.now = max(self.now, self.trial.next_check)
            expire(self.trial, self.now)
        self.now = until

    def _on_change(self, trial):
        self.ends += trial.describe().state == pb.TRIAL_STATE_ENDED


class RowDriver(Driver):
    """Sends and takes rows wherever it can, through the wire's columns, as our own services do."""

    def __init__(self, params):
        super().__init__(params)
        self.row = self._send_row
        self.rows_taken = 0

    def receive(self, name, frame):
        row = _as_row(frame)
        if row and take_row(self.trial, self.by_name[name], _over_the_wire(row), self.now):
            self.rows_taken += 1
        else:
            super().receive(name, write_frame(pb.Frame(), row) if row else frame)

    def _send_row(self, row, size):
        frame = write_frame(self.frame(row[0]), _over_the_wire(row))
        frame.slot = 0
        if len(frame.actions.seats) == len(self.trial.seats):
            frame.actions.ClearField("seats")


def _over_the_wire(row):
    return decode(encode(Parcel(None, [row]))).rows[0]


def _as_row(frame):
    """None for a frame that says more than a row can."""
    views = frame.step.views
    groups = (
        [v for v in views if v.HasField("observation")],
        [v for v in views if v.act],
        [v for v in views if v.reward],
    )
    sets = [sum(1 << view.seat for view in group) for group in groups]
    step = (0, STEP, frame.step.tick, *sets, [v.observation for v in groups[0]], [v.reward for v in groups[2]])
    row = step if frame.HasField("step") else (0, ACTION, frame.action.tick, frame.action.payload)
    return row if write_frame(pb.Frame(), row) == frame else None

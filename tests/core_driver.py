"""Runs the state machine with no I/O: every participant is a list of the frames that it was sent."""

from trialyard import pb
from trialyard.core.participants import Offer
from trialyard.core.stalls import Stalls
from trialyard.core.trial import Trial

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
            self.trial.expire(self.now)
        self.now = until

    def _on_change(self, trial):
        self.ends += trial.describe().state == pb.TRIAL_STATE_ENDED

from trialyard.v1 import spec_pb2 as _spec_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_WIN: _ClassVar[Outcome]
    OUTCOME_DRAW: _ClassVar[Outcome]
    OUTCOME_LOSS: _ClassVar[Outcome]

class EndReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    END_REASON_UNSPECIFIED: _ClassVar[EndReason]
    END_REASON_COMPLETED: _ClassVar[EndReason]
    END_REASON_TRUNCATED: _ClassVar[EndReason]
    END_REASON_TERMINATED: _ClassVar[EndReason]
    END_REASON_FORFEIT: _ClassVar[EndReason]
    END_REASON_ACTOR_TIMEOUT: _ClassVar[EndReason]
    END_REASON_ACTOR_FAILED: _ClassVar[EndReason]
    END_REASON_ENVIRONMENT_FAILED: _ClassVar[EndReason]
    END_REASON_UNREACHABLE: _ClassVar[EndReason]
    END_REASON_INACTIVE: _ClassVar[EndReason]
    END_REASON_INTERRUPTED: _ClassVar[EndReason]
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_WIN: Outcome
OUTCOME_DRAW: Outcome
OUTCOME_LOSS: Outcome
END_REASON_UNSPECIFIED: EndReason
END_REASON_COMPLETED: EndReason
END_REASON_TRUNCATED: EndReason
END_REASON_TERMINATED: EndReason
END_REASON_FORFEIT: EndReason
END_REASON_ACTOR_TIMEOUT: EndReason
END_REASON_ACTOR_FAILED: EndReason
END_REASON_ENVIRONMENT_FAILED: EndReason
END_REASON_UNREACHABLE: EndReason
END_REASON_INACTIVE: EndReason
END_REASON_INTERRUPTED: EndReason

class Batch(_message.Message):
    __slots__ = ("frames", "handled", "turns", "answers", "actions", "steps")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    HANDLED_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    handled: int
    turns: TurnColumns
    answers: AnswerColumns
    actions: ActionsColumns
    steps: StepColumns
    def __init__(self, frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., handled: _Optional[int] = ..., turns: _Optional[_Union[TurnColumns, _Mapping]] = ..., answers: _Optional[_Union[AnswerColumns, _Mapping]] = ..., actions: _Optional[_Union[ActionsColumns, _Mapping]] = ..., steps: _Optional[_Union[StepColumns, _Mapping]] = ...) -> None: ...

class TurnColumns(_message.Message):
    __slots__ = ("slots", "ticks", "observations", "rewards", "acts", "aids")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TICKS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    ACTS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedScalarFieldContainer[int]
    ticks: _containers.RepeatedScalarFieldContainer[int]
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    rewards: _containers.RepeatedScalarFieldContainer[float]
    acts: _containers.RepeatedScalarFieldContainer[bool]
    aids: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, slots: _Optional[_Iterable[int]] = ..., ticks: _Optional[_Iterable[int]] = ..., observations: _Optional[_Iterable[bytes]] = ..., rewards: _Optional[_Iterable[float]] = ..., acts: _Optional[_Iterable[bool]] = ..., aids: _Optional[_Iterable[bytes]] = ...) -> None: ...

class AnswerColumns(_message.Message):
    __slots__ = ("slots", "ticks", "payloads", "notes", "seconds")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TICKS_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedScalarFieldContainer[int]
    ticks: _containers.RepeatedScalarFieldContainer[int]
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    notes: _containers.RepeatedScalarFieldContainer[str]
    seconds: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, slots: _Optional[_Iterable[int]] = ..., ticks: _Optional[_Iterable[int]] = ..., payloads: _Optional[_Iterable[bytes]] = ..., notes: _Optional[_Iterable[str]] = ..., seconds: _Optional[_Iterable[float]] = ...) -> None: ...

class ActionsColumns(_message.Message):
    __slots__ = ("slots", "ticks", "seats", "payloads")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TICKS_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedScalarFieldContainer[int]
    ticks: _containers.RepeatedScalarFieldContainer[int]
    seats: _containers.RepeatedScalarFieldContainer[int]
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, slots: _Optional[_Iterable[int]] = ..., ticks: _Optional[_Iterable[int]] = ..., seats: _Optional[_Iterable[int]] = ..., payloads: _Optional[_Iterable[bytes]] = ...) -> None: ...

class StepColumns(_message.Message):
    __slots__ = ("slots", "ticks", "observed", "asked", "rewarded", "observations", "rewards", "aids", "infos", "seconds")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TICKS_FIELD_NUMBER: _ClassVar[int]
    OBSERVED_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    REWARDED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedScalarFieldContainer[int]
    ticks: _containers.RepeatedScalarFieldContainer[int]
    observed: _containers.RepeatedScalarFieldContainer[int]
    asked: _containers.RepeatedScalarFieldContainer[int]
    rewarded: _containers.RepeatedScalarFieldContainer[int]
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    rewards: _containers.RepeatedScalarFieldContainer[float]
    aids: _containers.RepeatedScalarFieldContainer[bytes]
    infos: _containers.RepeatedScalarFieldContainer[str]
    seconds: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, slots: _Optional[_Iterable[int]] = ..., ticks: _Optional[_Iterable[int]] = ..., observed: _Optional[_Iterable[int]] = ..., asked: _Optional[_Iterable[int]] = ..., rewarded: _Optional[_Iterable[int]] = ..., observations: _Optional[_Iterable[bytes]] = ..., rewards: _Optional[_Iterable[float]] = ..., aids: _Optional[_Iterable[bytes]] = ..., infos: _Optional[_Iterable[str]] = ..., seconds: _Optional[_Iterable[float]] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("slot", "welcome", "known_spec", "start", "actions", "join", "turn", "grade", "ending", "shown", "past", "release", "refusal", "expired", "reseed", "cost_limit", "hello", "step", "action", "feedback", "wait", "failure", "done", "stall", "handled", "note", "remembers", "message", "drain", "restored", "weights_request", "sequence", "seconds")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    KNOWN_SPEC_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    GRADE_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    SHOWN_FIELD_NUMBER: _ClassVar[int]
    PAST_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    RESEED_FIELD_NUMBER: _ClassVar[int]
    COST_LIMIT_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    STALL_FIELD_NUMBER: _ClassVar[int]
    HANDLED_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REMEMBERS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_REQUEST_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    welcome: Welcome
    known_spec: KnownSpec
    start: Start
    actions: Actions
    join: Join
    turn: Turn
    grade: Grade
    ending: Ending
    shown: Shown
    past: Past
    release: Release
    refusal: Refusal
    expired: Expired
    reseed: Reseed
    cost_limit: CostLimit
    hello: Hello
    step: Step
    action: Action
    feedback: Feedback
    wait: Wait
    failure: Failure
    done: Done
    stall: Stall
    handled: Handled
    note: Note
    remembers: Remembers
    message: Message
    drain: Drain
    restored: Restored
    weights_request: WeightsRequest
    sequence: int
    seconds: float
    def __init__(self, slot: _Optional[int] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., known_spec: _Optional[_Union[KnownSpec, _Mapping]] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., actions: _Optional[_Union[Actions, _Mapping]] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., turn: _Optional[_Union[Turn, _Mapping]] = ..., grade: _Optional[_Union[Grade, _Mapping]] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ..., shown: _Optional[_Union[Shown, _Mapping]] = ..., past: _Optional[_Union[Past, _Mapping]] = ..., release: _Optional[_Union[Release, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ..., expired: _Optional[_Union[Expired, _Mapping]] = ..., reseed: _Optional[_Union[Reseed, _Mapping]] = ..., cost_limit: _Optional[_Union[CostLimit, _Mapping]] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., action: _Optional[_Union[Action, _Mapping]] = ..., feedback: _Optional[_Union[Feedback, _Mapping]] = ..., wait: _Optional[_Union[Wait, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., stall: _Optional[_Union[Stall, _Mapping]] = ..., handled: _Optional[_Union[Handled, _Mapping]] = ..., note: _Optional[_Union[Note, _Mapping]] = ..., remembers: _Optional[_Union[Remembers, _Mapping]] = ..., message: _Optional[_Union[Message, _Mapping]] = ..., drain: _Optional[_Union[Drain, _Mapping]] = ..., restored: _Optional[_Union[Restored, _Mapping]] = ..., weights_request: _Optional[_Union[WeightsRequest, _Mapping]] = ..., sequence: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...

class Handled(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Remembers(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Expired(_message.Message):
    __slots__ = ("tick",)
    TICK_FIELD_NUMBER: _ClassVar[int]
    tick: int
    def __init__(self, tick: _Optional[int] = ...) -> None: ...

class Restored(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Hello(_message.Message):
    __slots__ = ("environments", "actors", "name", "private", "acknowledges", "identity", "columns", "compact", "reports_stalls", "max_seats")
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    ACTORS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGES_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    REPORTS_STALLS_FIELD_NUMBER: _ClassVar[int]
    MAX_SEATS_FIELD_NUMBER: _ClassVar[int]
    environments: _containers.RepeatedCompositeFieldContainer[Implementation]
    actors: _containers.RepeatedCompositeFieldContainer[Implementation]
    name: str
    private: bool
    acknowledges: bool
    identity: bytes
    columns: bool
    compact: bool
    reports_stalls: bool
    max_seats: int
    def __init__(self, environments: _Optional[_Iterable[_Union[Implementation, _Mapping]]] = ..., actors: _Optional[_Iterable[_Union[Implementation, _Mapping]]] = ..., name: _Optional[str] = ..., private: bool = ..., acknowledges: bool = ..., identity: _Optional[bytes] = ..., columns: bool = ..., compact: bool = ..., reports_stalls: bool = ..., max_seats: _Optional[int] = ...) -> None: ...

class Implementation(_message.Message):
    __slots__ = ("name", "spec", "response_timeout", "uses", "competitive", "max_rejections", "unseeded", "reports_progress", "takes_reset", "takes_weights", "takes_reseed", "forfeit_reward", "win_reward", "cooperative", "deals_teams", "version", "holds_cost_limit", "unreplayable")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    COMPETITIVE_FIELD_NUMBER: _ClassVar[int]
    MAX_REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    UNSEEDED_FIELD_NUMBER: _ClassVar[int]
    REPORTS_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    TAKES_RESET_FIELD_NUMBER: _ClassVar[int]
    TAKES_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    TAKES_RESEED_FIELD_NUMBER: _ClassVar[int]
    FORFEIT_REWARD_FIELD_NUMBER: _ClassVar[int]
    WIN_REWARD_FIELD_NUMBER: _ClassVar[int]
    COOPERATIVE_FIELD_NUMBER: _ClassVar[int]
    DEALS_TEAMS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HOLDS_COST_LIMIT_FIELD_NUMBER: _ClassVar[int]
    UNREPLAYABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: _spec_pb2.Spec
    response_timeout: float
    uses: Uses
    competitive: bool
    max_rejections: int
    unseeded: bool
    reports_progress: bool
    takes_reset: bool
    takes_weights: bool
    takes_reseed: bool
    forfeit_reward: float
    win_reward: float
    cooperative: bool
    deals_teams: bool
    version: str
    holds_cost_limit: bool
    unreplayable: bool
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ..., response_timeout: _Optional[float] = ..., uses: _Optional[_Union[Uses, _Mapping]] = ..., competitive: bool = ..., max_rejections: _Optional[int] = ..., unseeded: bool = ..., reports_progress: bool = ..., takes_reset: bool = ..., takes_weights: bool = ..., takes_reseed: bool = ..., forfeit_reward: _Optional[float] = ..., win_reward: _Optional[float] = ..., cooperative: bool = ..., deals_teams: bool = ..., version: _Optional[str] = ..., holds_cost_limit: bool = ..., unreplayable: bool = ...) -> None: ...

class Uses(_message.Message):
    __slots__ = ("legal_actions", "text", "image", "shown", "only_when_asked", "no_past_views")
    LEGAL_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SHOWN_FIELD_NUMBER: _ClassVar[int]
    ONLY_WHEN_ASKED_FIELD_NUMBER: _ClassVar[int]
    NO_PAST_VIEWS_FIELD_NUMBER: _ClassVar[int]
    legal_actions: bool
    text: bool
    image: bool
    shown: bool
    only_when_asked: bool
    no_past_views: bool
    def __init__(self, legal_actions: bool = ..., text: bool = ..., image: bool = ..., shown: bool = ..., only_when_asked: bool = ..., no_past_views: bool = ...) -> None: ...

class Shown(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("endpoint", "max_frame_bytes", "columns", "compact")
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    MAX_FRAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    endpoint: str
    max_frame_bytes: int
    columns: bool
    compact: bool
    def __init__(self, endpoint: _Optional[str] = ..., max_frame_bytes: _Optional[int] = ..., columns: bool = ..., compact: bool = ...) -> None: ...

class KnownSpec(_message.Message):
    __slots__ = ("id", "spec")
    ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    id: str
    spec: _spec_pb2.Spec
    def __init__(self, id: _Optional[str] = ..., spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("trial_id", "implementation", "name", "seats", "uses", "config", "trial_config", "seed", "reset", "past_ticks", "max_steps")
    TRIAL_ID_FIELD_NUMBER: _ClassVar[int]
    IMPLEMENTATION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    TRIAL_CONFIG_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    PAST_TICKS_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    trial_id: str
    implementation: str
    name: str
    seats: _containers.RepeatedCompositeFieldContainer[_spec_pb2.SeatName]
    uses: _containers.RepeatedCompositeFieldContainer[Uses]
    config: bytes
    trial_config: bytes
    seed: int
    reset: Reset
    past_ticks: int
    max_steps: int
    def __init__(self, trial_id: _Optional[str] = ..., implementation: _Optional[str] = ..., name: _Optional[str] = ..., seats: _Optional[_Iterable[_Union[_spec_pb2.SeatName, _Mapping]]] = ..., uses: _Optional[_Iterable[_Union[Uses, _Mapping]]] = ..., config: _Optional[bytes] = ..., trial_config: _Optional[bytes] = ..., seed: _Optional[int] = ..., reset: _Optional[_Union[Reset, _Mapping]] = ..., past_ticks: _Optional[int] = ..., max_steps: _Optional[int] = ...) -> None: ...

class Reset(_message.Message):
    __slots__ = ("options", "keep", "continues", "seed", "random_state")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    options: Data
    keep: str
    continues: bool
    seed: str
    random_state: bytes
    def __init__(self, options: _Optional[_Union[Data, _Mapping]] = ..., keep: _Optional[str] = ..., continues: bool = ..., seed: _Optional[str] = ..., random_state: _Optional[bytes] = ...) -> None: ...

class Reseed(_message.Message):
    __slots__ = ("seed",)
    SEED_FIELD_NUMBER: _ClassVar[int]
    seed: int
    def __init__(self, seed: _Optional[int] = ...) -> None: ...

class Actions(_message.Message):
    __slots__ = ("tick", "payloads", "seats")
    TICK_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    tick: int
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    seats: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, tick: _Optional[int] = ..., payloads: _Optional[_Iterable[bytes]] = ..., seats: _Optional[_Iterable[int]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("tick", "views", "done", "truncated", "info", "rules", "random_state", "failure", "sandbox")
    TICK_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    tick: int
    views: _containers.RepeatedCompositeFieldContainer[View]
    done: bool
    truncated: bool
    info: str
    rules: str
    random_state: bytes
    failure: ScoredFailure
    sandbox: str
    def __init__(self, tick: _Optional[int] = ..., views: _Optional[_Iterable[_Union[View, _Mapping]]] = ..., done: bool = ..., truncated: bool = ..., info: _Optional[str] = ..., rules: _Optional[str] = ..., random_state: _Optional[bytes] = ..., failure: _Optional[_Union[ScoredFailure, _Mapping]] = ..., sandbox: _Optional[str] = ...) -> None: ...

class ScoredFailure(_message.Message):
    __slots__ = ("seat", "detail")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    seat: int
    detail: str
    def __init__(self, seat: _Optional[int] = ..., detail: _Optional[str] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("seat", "observation", "act", "reward", "rejection", "finished", "outcome", "aids", "terminated", "truncated", "team", "role")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    ACT_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    seat: int
    observation: bytes
    act: bool
    reward: float
    rejection: str
    finished: bool
    outcome: Outcome
    aids: Aids
    terminated: bool
    truncated: bool
    team: str
    role: str
    def __init__(self, seat: _Optional[int] = ..., observation: _Optional[bytes] = ..., act: bool = ..., reward: _Optional[float] = ..., rejection: _Optional[str] = ..., finished: bool = ..., outcome: _Optional[_Union[Outcome, str]] = ..., aids: _Optional[_Union[Aids, _Mapping]] = ..., terminated: bool = ..., truncated: bool = ..., team: _Optional[str] = ..., role: _Optional[str] = ...) -> None: ...

class Aids(_message.Message):
    __slots__ = ("legal_actions", "text", "image", "action_mask", "info", "order", "not_joined", "reward_vector")
    LEGAL_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    NOT_JOINED_FIELD_NUMBER: _ClassVar[int]
    REWARD_VECTOR_FIELD_NUMBER: _ClassVar[int]
    legal_actions: LegalActions
    text: str
    image: bytes
    action_mask: Data
    info: Data
    order: int
    not_joined: _containers.RepeatedScalarFieldContainer[str]
    reward_vector: _spec_pb2.Array
    def __init__(self, legal_actions: _Optional[_Union[LegalActions, _Mapping]] = ..., text: _Optional[str] = ..., image: _Optional[bytes] = ..., action_mask: _Optional[_Union[Data, _Mapping]] = ..., info: _Optional[_Union[Data, _Mapping]] = ..., order: _Optional[int] = ..., not_joined: _Optional[_Iterable[str]] = ..., reward_vector: _Optional[_Union[_spec_pb2.Array, _Mapping]] = ...) -> None: ...

class Data(_message.Message):
    __slots__ = ("none", "boolean", "integer", "large_integer", "real", "text", "binary", "array", "scalar", "list", "tuple", "dictionary", "opaque")
    NONE_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    LARGE_INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    BINARY_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    OPAQUE_FIELD_NUMBER: _ClassVar[int]
    none: bool
    boolean: bool
    integer: int
    large_integer: str
    real: float
    text: str
    binary: bytes
    array: _spec_pb2.Array
    scalar: _spec_pb2.Array
    list: DataItems
    tuple: DataItems
    dictionary: DataItems
    opaque: str
    def __init__(self, none: bool = ..., boolean: bool = ..., integer: _Optional[int] = ..., large_integer: _Optional[str] = ..., real: _Optional[float] = ..., text: _Optional[str] = ..., binary: _Optional[bytes] = ..., array: _Optional[_Union[_spec_pb2.Array, _Mapping]] = ..., scalar: _Optional[_Union[_spec_pb2.Array, _Mapping]] = ..., list: _Optional[_Union[DataItems, _Mapping]] = ..., tuple: _Optional[_Union[DataItems, _Mapping]] = ..., dictionary: _Optional[_Union[DataItems, _Mapping]] = ..., opaque: _Optional[str] = ...) -> None: ...

class DataItems(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Data]
    def __init__(self, items: _Optional[_Iterable[_Union[Data, _Mapping]]] = ...) -> None: ...

class LegalActions(_message.Message):
    __slots__ = ("payloads",)
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, payloads: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("trial_id", "implementation", "seat", "seats", "environment_name", "spec_id", "config", "seed", "rules", "max_rejections", "restoring", "lengths", "recoverable", "rollout", "weights", "options", "cost_limit", "sandbox")
    class LengthsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    TRIAL_ID_FIELD_NUMBER: _ClassVar[int]
    IMPLEMENTATION_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_ID_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    MAX_REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    RESTORING_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    RECOVERABLE_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    COST_LIMIT_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    trial_id: str
    implementation: str
    seat: int
    seats: _containers.RepeatedCompositeFieldContainer[_spec_pb2.SeatName]
    environment_name: str
    spec_id: str
    config: bytes
    seed: int
    rules: str
    max_rejections: int
    restoring: bool
    lengths: _containers.ScalarMap[str, int]
    recoverable: bool
    rollout: int
    weights: WeightsVersion
    options: str
    cost_limit: CostLimit
    sandbox: str
    def __init__(self, trial_id: _Optional[str] = ..., implementation: _Optional[str] = ..., seat: _Optional[int] = ..., seats: _Optional[_Iterable[_Union[_spec_pb2.SeatName, _Mapping]]] = ..., environment_name: _Optional[str] = ..., spec_id: _Optional[str] = ..., config: _Optional[bytes] = ..., seed: _Optional[int] = ..., rules: _Optional[str] = ..., max_rejections: _Optional[int] = ..., restoring: bool = ..., lengths: _Optional[_Mapping[str, int]] = ..., recoverable: bool = ..., rollout: _Optional[int] = ..., weights: _Optional[_Union[WeightsVersion, _Mapping]] = ..., options: _Optional[str] = ..., cost_limit: _Optional[_Union[CostLimit, _Mapping]] = ..., sandbox: _Optional[str] = ...) -> None: ...

class CostLimit(_message.Message):
    __slots__ = ("id", "limit", "spent", "unpriced")
    ID_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    UNPRICED_FIELD_NUMBER: _ClassVar[int]
    id: str
    limit: float
    spent: float
    unpriced: str
    def __init__(self, id: _Optional[str] = ..., limit: _Optional[float] = ..., spent: _Optional[float] = ..., unpriced: _Optional[str] = ...) -> None: ...

class WeightsVersion(_message.Message):
    __slots__ = ("name", "version", "sha256", "size", "properties", "published_at")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    sha256: str
    size: int
    properties: _containers.ScalarMap[str, str]
    published_at: float
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., sha256: _Optional[str] = ..., size: _Optional[int] = ..., properties: _Optional[_Mapping[str, str]] = ..., published_at: _Optional[float] = ...) -> None: ...

class WeightsChunk(_message.Message):
    __slots__ = ("data", "request")
    DATA_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    request: bytes
    def __init__(self, data: _Optional[bytes] = ..., request: _Optional[bytes] = ...) -> None: ...

class WeightsRequest(_message.Message):
    __slots__ = ("id", "weights", "failure")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    weights: WeightsVersion
    failure: Failure
    def __init__(self, id: _Optional[bytes] = ..., weights: _Optional[_Union[WeightsVersion, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Past(_message.Message):
    __slots__ = ("frame",)
    FRAME_FIELD_NUMBER: _ClassVar[int]
    frame: Frame
    def __init__(self, frame: _Optional[_Union[Frame, _Mapping]] = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ("tick", "observation", "act", "reward", "rejection", "attempt", "finished", "aids", "terminated", "truncated")
    TICK_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    ACT_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    tick: int
    observation: bytes
    act: bool
    reward: float
    rejection: str
    attempt: int
    finished: bool
    aids: Aids
    terminated: bool
    truncated: bool
    def __init__(self, tick: _Optional[int] = ..., observation: _Optional[bytes] = ..., act: bool = ..., reward: _Optional[float] = ..., rejection: _Optional[str] = ..., attempt: _Optional[int] = ..., finished: bool = ..., aids: _Optional[_Union[Aids, _Mapping]] = ..., terminated: bool = ..., truncated: bool = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("tick", "attempt", "payload", "unreadable", "note", "usage")
    class UsageEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TICK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    tick: int
    attempt: int
    payload: bytes
    unreadable: Unreadable
    note: str
    usage: _containers.ScalarMap[str, float]
    def __init__(self, tick: _Optional[int] = ..., attempt: _Optional[int] = ..., payload: _Optional[bytes] = ..., unreadable: _Optional[_Union[Unreadable, _Mapping]] = ..., note: _Optional[str] = ..., usage: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("note", "usage")
    class UsageEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NOTE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    note: str
    usage: _containers.ScalarMap[str, float]
    def __init__(self, note: _Optional[str] = ..., usage: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Unreadable(_message.Message):
    __slots__ = ("text", "reason")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    text: str
    reason: str
    def __init__(self, text: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class Wait(_message.Message):
    __slots__ = ("tick", "seconds", "since")
    TICK_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    tick: int
    seconds: float
    since: float
    def __init__(self, tick: _Optional[int] = ..., seconds: _Optional[float] = ..., since: _Optional[float] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("to", "type", "payload", "sender", "tick")
    TO_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    to: str
    type: str
    payload: bytes
    sender: str
    tick: int
    def __init__(self, to: _Optional[str] = ..., type: _Optional[str] = ..., payload: _Optional[bytes] = ..., sender: _Optional[str] = ..., tick: _Optional[int] = ...) -> None: ...

class Feedback(_message.Message):
    __slots__ = ("to", "tick", "value", "confidence", "comment", "sender")
    TO_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    COMMENT_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    to: str
    tick: int
    value: float
    confidence: float
    comment: str
    sender: str
    def __init__(self, to: _Optional[str] = ..., tick: _Optional[int] = ..., value: _Optional[float] = ..., confidence: _Optional[float] = ..., comment: _Optional[str] = ..., sender: _Optional[str] = ...) -> None: ...

class Grade(_message.Message):
    __slots__ = ("tick", "value", "sources")
    TICK_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    tick: int
    value: float
    sources: _containers.RepeatedCompositeFieldContainer[Feedback]
    def __init__(self, tick: _Optional[int] = ..., value: _Optional[float] = ..., sources: _Optional[_Iterable[_Union[Feedback, _Mapping]]] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("end", "tick", "reward", "total_reward", "outcome", "linger")
    END_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TOTAL_REWARD_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    LINGER_FIELD_NUMBER: _ClassVar[int]
    end: End
    tick: int
    reward: float
    total_reward: float
    outcome: Outcome
    linger: bool
    def __init__(self, end: _Optional[_Union[End, _Mapping]] = ..., tick: _Optional[int] = ..., reward: _Optional[float] = ..., total_reward: _Optional[float] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., linger: bool = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Release(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class End(_message.Message):
    __slots__ = ("reason", "actor", "detail", "permanent", "cause", "scored")
    REASON_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    PERMANENT_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    SCORED_FIELD_NUMBER: _ClassVar[int]
    reason: EndReason
    actor: str
    detail: str
    permanent: bool
    cause: str
    scored: bool
    def __init__(self, reason: _Optional[_Union[EndReason, str]] = ..., actor: _Optional[str] = ..., detail: _Optional[str] = ..., permanent: bool = ..., cause: _Optional[str] = ..., scored: bool = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "detail", "seat", "permanent", "cause")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Failure.Kind]
        KIND_FORFEIT: _ClassVar[Failure.Kind]
        KIND_UNAVAILABLE: _ClassVar[Failure.Kind]
        KIND_FOREIGN_ACTION: _ClassVar[Failure.Kind]
        KIND_FOREIGN_OBSERVATION: _ClassVar[Failure.Kind]
    KIND_UNSPECIFIED: Failure.Kind
    KIND_FORFEIT: Failure.Kind
    KIND_UNAVAILABLE: Failure.Kind
    KIND_FOREIGN_ACTION: Failure.Kind
    KIND_FOREIGN_OBSERVATION: Failure.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    PERMANENT_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    kind: Failure.Kind
    detail: str
    seat: int
    permanent: bool
    cause: str
    def __init__(self, kind: _Optional[_Union[Failure.Kind, str]] = ..., detail: _Optional[str] = ..., seat: _Optional[int] = ..., permanent: bool = ..., cause: _Optional[str] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("detail",)
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    detail: str
    def __init__(self, detail: _Optional[str] = ...) -> None: ...

class Stall(_message.Message):
    __slots__ = ("slots", "detail")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedScalarFieldContainer[int]
    detail: str
    def __init__(self, slots: _Optional[_Iterable[int]] = ..., detail: _Optional[str] = ...) -> None: ...

class Drain(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

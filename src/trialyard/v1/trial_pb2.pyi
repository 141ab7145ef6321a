from trialyard.v1 import service_pb2 as _service_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrialState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRIAL_STATE_UNSPECIFIED: _ClassVar[TrialState]
    TRIAL_STATE_PENDING: _ClassVar[TrialState]
    TRIAL_STATE_RUNNING: _ClassVar[TrialState]
    TRIAL_STATE_ENDED: _ClassVar[TrialState]

class Retry(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RETRY_UNSPECIFIED: _ClassVar[Retry]
    RETRY_BEHIND: _ClassVar[Retry]
    RETRY_STUCK: _ClassVar[Retry]
    RETRY_ON_ITS_OWN: _ClassVar[Retry]
TRIAL_STATE_UNSPECIFIED: TrialState
TRIAL_STATE_PENDING: TrialState
TRIAL_STATE_RUNNING: TrialState
TRIAL_STATE_ENDED: TrialState
RETRY_UNSPECIFIED: Retry
RETRY_BEHIND: Retry
RETRY_STUCK: Retry
RETRY_ON_ITS_OWN: Retry

class TrialParams(_message.Message):
    __slots__ = ("id", "seed", "environment", "actors", "trial_config", "max_steps", "max_inactivity", "max_rejections", "properties", "reconnect_timeout", "forfeit_reward", "reset", "result_only", "rollout", "fork", "retry_of", "cost_limit")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    ACTORS_FIELD_NUMBER: _ClassVar[int]
    TRIAL_CONFIG_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    MAX_INACTIVITY_FIELD_NUMBER: _ClassVar[int]
    MAX_REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    RECONNECT_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    FORFEIT_REWARD_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    RESULT_ONLY_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    RETRY_OF_FIELD_NUMBER: _ClassVar[int]
    COST_LIMIT_FIELD_NUMBER: _ClassVar[int]
    id: str
    seed: int
    environment: ParticipantParams
    actors: _containers.RepeatedCompositeFieldContainer[ParticipantParams]
    trial_config: bytes
    max_steps: int
    max_inactivity: float
    max_rejections: int
    properties: _containers.ScalarMap[str, str]
    reconnect_timeout: float
    forfeit_reward: float
    reset: _service_pb2.Reset
    result_only: bool
    rollout: int
    fork: Fork
    retry_of: str
    cost_limit: _service_pb2.CostLimit
    def __init__(self, id: _Optional[str] = ..., seed: _Optional[int] = ..., environment: _Optional[_Union[ParticipantParams, _Mapping]] = ..., actors: _Optional[_Iterable[_Union[ParticipantParams, _Mapping]]] = ..., trial_config: _Optional[bytes] = ..., max_steps: _Optional[int] = ..., max_inactivity: _Optional[float] = ..., max_rejections: _Optional[int] = ..., properties: _Optional[_Mapping[str, str]] = ..., reconnect_timeout: _Optional[float] = ..., forfeit_reward: _Optional[float] = ..., reset: _Optional[_Union[_service_pb2.Reset, _Mapping]] = ..., result_only: bool = ..., rollout: _Optional[int] = ..., fork: _Optional[_Union[Fork, _Mapping]] = ..., retry_of: _Optional[str] = ..., cost_limit: _Optional[_Union[_service_pb2.CostLimit, _Mapping]] = ...) -> None: ...

class Fork(_message.Message):
    __slots__ = ("parent", "tick", "actions", "seed", "seeds")
    class ActionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    class SeedsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    PARENT_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    parent: str
    tick: int
    actions: _containers.ScalarMap[str, bytes]
    seed: int
    seeds: _containers.ScalarMap[int, int]
    def __init__(self, parent: _Optional[str] = ..., tick: _Optional[int] = ..., actions: _Optional[_Mapping[str, bytes]] = ..., seed: _Optional[int] = ..., seeds: _Optional[_Mapping[int, int]] = ...) -> None: ...

class ParticipantParams(_message.Message):
    __slots__ = ("name", "implementation", "endpoint", "config", "response_timeout", "initial_connection_timeout", "label", "options", "unrecorded_options", "registered_by", "inferred", "actor_class", "optional", "default_action", "team", "weights", "pinned_weights", "drawn")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IMPLEMENTATION_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    INITIAL_CONNECTION_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    UNRECORDED_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REGISTERED_BY_FIELD_NUMBER: _ClassVar[int]
    INFERRED_FIELD_NUMBER: _ClassVar[int]
    ACTOR_CLASS_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_ACTION_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    PINNED_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DRAWN_FIELD_NUMBER: _ClassVar[int]
    name: str
    implementation: str
    endpoint: str
    config: bytes
    response_timeout: float
    initial_connection_timeout: float
    label: str
    options: str
    unrecorded_options: _containers.RepeatedScalarFieldContainer[str]
    registered_by: str
    inferred: bool
    actor_class: str
    optional: bool
    default_action: bytes
    team: str
    weights: str
    pinned_weights: _service_pb2.WeightsVersion
    drawn: bool
    def __init__(self, name: _Optional[str] = ..., implementation: _Optional[str] = ..., endpoint: _Optional[str] = ..., config: _Optional[bytes] = ..., response_timeout: _Optional[float] = ..., initial_connection_timeout: _Optional[float] = ..., label: _Optional[str] = ..., options: _Optional[str] = ..., unrecorded_options: _Optional[_Iterable[str]] = ..., registered_by: _Optional[str] = ..., inferred: bool = ..., actor_class: _Optional[str] = ..., optional: bool = ..., default_action: _Optional[bytes] = ..., team: _Optional[str] = ..., weights: _Optional[str] = ..., pinned_weights: _Optional[_Union[_service_pb2.WeightsVersion, _Mapping]] = ..., drawn: bool = ...) -> None: ...

class TrialInfo(_message.Message):
    __slots__ = ("id", "state", "seed", "ticks", "end", "info", "environment", "actors", "properties", "started_at", "ended_at", "fingerprint", "competitive", "embedded", "max_rejections", "stopping", "unseeded", "config", "trial_config", "result_only", "rollout", "parent", "fork_tick", "fork_seed", "forfeit_reward", "win_reward", "own_forfeit_reward", "retry_of", "retry", "continued", "restarted", "cursor", "timing", "unreplayable", "has_cost_limit", "from_vector")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TICKS_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    ACTORS_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    COMPETITIVE_FIELD_NUMBER: _ClassVar[int]
    EMBEDDED_FIELD_NUMBER: _ClassVar[int]
    MAX_REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    UNSEEDED_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    TRIAL_CONFIG_FIELD_NUMBER: _ClassVar[int]
    RESULT_ONLY_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    FORK_TICK_FIELD_NUMBER: _ClassVar[int]
    FORK_SEED_FIELD_NUMBER: _ClassVar[int]
    FORFEIT_REWARD_FIELD_NUMBER: _ClassVar[int]
    WIN_REWARD_FIELD_NUMBER: _ClassVar[int]
    OWN_FORFEIT_REWARD_FIELD_NUMBER: _ClassVar[int]
    RETRY_OF_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    CONTINUED_FIELD_NUMBER: _ClassVar[int]
    RESTARTED_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    UNREPLAYABLE_FIELD_NUMBER: _ClassVar[int]
    HAS_COST_LIMIT_FIELD_NUMBER: _ClassVar[int]
    FROM_VECTOR_FIELD_NUMBER: _ClassVar[int]
    id: str
    state: TrialState
    seed: int
    ticks: int
    end: _service_pb2.End
    info: str
    environment: str
    actors: _containers.RepeatedCompositeFieldContainer[ActorInfo]
    properties: _containers.ScalarMap[str, str]
    started_at: float
    ended_at: float
    fingerprint: int
    competitive: bool
    embedded: bool
    max_rejections: int
    stopping: bool
    unseeded: bool
    config: str
    trial_config: str
    result_only: bool
    rollout: int
    parent: str
    fork_tick: int
    fork_seed: int
    forfeit_reward: float
    win_reward: float
    own_forfeit_reward: float
    retry_of: str
    retry: Retry
    continued: bool
    restarted: bool
    cursor: str
    timing: Timing
    unreplayable: bool
    has_cost_limit: bool
    from_vector: bool
    def __init__(self, id: _Optional[str] = ..., state: _Optional[_Union[TrialState, str]] = ..., seed: _Optional[int] = ..., ticks: _Optional[int] = ..., end: _Optional[_Union[_service_pb2.End, _Mapping]] = ..., info: _Optional[str] = ..., environment: _Optional[str] = ..., actors: _Optional[_Iterable[_Union[ActorInfo, _Mapping]]] = ..., properties: _Optional[_Mapping[str, str]] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., fingerprint: _Optional[int] = ..., competitive: bool = ..., embedded: bool = ..., max_rejections: _Optional[int] = ..., stopping: bool = ..., unseeded: bool = ..., config: _Optional[str] = ..., trial_config: _Optional[str] = ..., result_only: bool = ..., rollout: _Optional[int] = ..., parent: _Optional[str] = ..., fork_tick: _Optional[int] = ..., fork_seed: _Optional[int] = ..., forfeit_reward: _Optional[float] = ..., win_reward: _Optional[float] = ..., own_forfeit_reward: _Optional[float] = ..., retry_of: _Optional[str] = ..., retry: _Optional[_Union[Retry, str]] = ..., continued: bool = ..., restarted: bool = ..., cursor: _Optional[str] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., unreplayable: bool = ..., has_cost_limit: bool = ..., from_vector: bool = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("environment", "actors", "waiting")
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    ACTORS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    environment: float
    actors: float
    waiting: float
    def __init__(self, environment: _Optional[float] = ..., actors: _Optional[float] = ..., waiting: _Optional[float] = ...) -> None: ...

class ActorInfo(_message.Message):
    __slots__ = ("name", "actor_class", "implementation", "label", "total_reward", "outcome", "feedback", "feedback_confidence", "answers", "rejected", "unreadable", "timeouts", "seconds", "usage", "dropped", "open", "observer", "uses", "endpoint", "team", "role", "weights", "paused_seconds", "guest", "unplayed_action", "own_seconds", "simulated", "inherited_answers", "finished")
    class UsageEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_CLASS_FIELD_NUMBER: _ClassVar[int]
    IMPLEMENTATION_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TOTAL_REWARD_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUTS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    OBSERVER_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    PAUSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GUEST_FIELD_NUMBER: _ClassVar[int]
    UNPLAYED_ACTION_FIELD_NUMBER: _ClassVar[int]
    OWN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    INHERITED_ANSWERS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    name: str
    actor_class: str
    implementation: str
    label: str
    total_reward: float
    outcome: _service_pb2.Outcome
    feedback: float
    feedback_confidence: float
    answers: int
    rejected: int
    unreadable: int
    timeouts: int
    seconds: float
    usage: _containers.ScalarMap[str, float]
    dropped: _service_pb2.End
    open: bool
    observer: bool
    uses: _service_pb2.Uses
    endpoint: str
    team: str
    role: str
    weights: str
    paused_seconds: float
    guest: bool
    unplayed_action: bool
    own_seconds: float
    simulated: bool
    inherited_answers: int
    finished: bool
    def __init__(self, name: _Optional[str] = ..., actor_class: _Optional[str] = ..., implementation: _Optional[str] = ..., label: _Optional[str] = ..., total_reward: _Optional[float] = ..., outcome: _Optional[_Union[_service_pb2.Outcome, str]] = ..., feedback: _Optional[float] = ..., feedback_confidence: _Optional[float] = ..., answers: _Optional[int] = ..., rejected: _Optional[int] = ..., unreadable: _Optional[int] = ..., timeouts: _Optional[int] = ..., seconds: _Optional[float] = ..., usage: _Optional[_Mapping[str, float]] = ..., dropped: _Optional[_Union[_service_pb2.End, _Mapping]] = ..., open: bool = ..., observer: bool = ..., uses: _Optional[_Union[_service_pb2.Uses, _Mapping]] = ..., endpoint: _Optional[str] = ..., team: _Optional[str] = ..., role: _Optional[str] = ..., weights: _Optional[str] = ..., paused_seconds: _Optional[float] = ..., guest: bool = ..., unplayed_action: bool = ..., own_seconds: _Optional[float] = ..., simulated: bool = ..., inherited_answers: _Optional[int] = ..., finished: bool = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("seat", "seconds", "step", "action", "absence", "message", "feedback", "dropped", "refusal", "lingering", "routine", "aids", "handled", "forfeit_reward", "note", "remembers", "arrays", "sequence", "receivers")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    ABSENCE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    LINGERING_FIELD_NUMBER: _ClassVar[int]
    ROUTINE_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    HANDLED_FIELD_NUMBER: _ClassVar[int]
    FORFEIT_REWARD_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    REMEMBERS_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    RECEIVERS_FIELD_NUMBER: _ClassVar[int]
    seat: int
    seconds: float
    step: _service_pb2.Step
    action: _service_pb2.Action
    absence: Absence
    message: _service_pb2.Message
    feedback: _service_pb2.Feedback
    dropped: _service_pb2.End
    refusal: _service_pb2.Refusal
    lingering: _service_pb2.End
    routine: Routine
    aids: AidsReply
    handled: _service_pb2.Handled
    forfeit_reward: float
    note: _service_pb2.Note
    remembers: _service_pb2.Remembers
    arrays: Arrays
    sequence: int
    receivers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seat: _Optional[int] = ..., seconds: _Optional[float] = ..., step: _Optional[_Union[_service_pb2.Step, _Mapping]] = ..., action: _Optional[_Union[_service_pb2.Action, _Mapping]] = ..., absence: _Optional[_Union[Absence, _Mapping]] = ..., message: _Optional[_Union[_service_pb2.Message, _Mapping]] = ..., feedback: _Optional[_Union[_service_pb2.Feedback, _Mapping]] = ..., dropped: _Optional[_Union[_service_pb2.End, _Mapping]] = ..., refusal: _Optional[_Union[_service_pb2.Refusal, _Mapping]] = ..., lingering: _Optional[_Union[_service_pb2.End, _Mapping]] = ..., routine: _Optional[_Union[Routine, _Mapping]] = ..., aids: _Optional[_Union[AidsReply, _Mapping]] = ..., handled: _Optional[_Union[_service_pb2.Handled, _Mapping]] = ..., forfeit_reward: _Optional[float] = ..., note: _Optional[_Union[_service_pb2.Note, _Mapping]] = ..., remembers: _Optional[_Union[_service_pb2.Remembers, _Mapping]] = ..., arrays: _Optional[_Union[Arrays, _Mapping]] = ..., sequence: _Optional[int] = ..., receivers: _Optional[_Iterable[int]] = ...) -> None: ...

class Routine(_message.Message):
    __slots__ = ("tick", "first_answers", "steps", "observations", "rewards", "answered", "seconds", "payloads", "aids", "infos", "notes")
    TICK_FIELD_NUMBER: _ClassVar[int]
    FIRST_ANSWERS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    tick: int
    first_answers: int
    steps: _containers.RepeatedScalarFieldContainer[int]
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    rewards: _containers.RepeatedScalarFieldContainer[float]
    answered: _containers.RepeatedScalarFieldContainer[int]
    seconds: _containers.RepeatedScalarFieldContainer[float]
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    aids: _containers.RepeatedScalarFieldContainer[bytes]
    infos: _containers.RepeatedScalarFieldContainer[str]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tick: _Optional[int] = ..., first_answers: _Optional[int] = ..., steps: _Optional[_Iterable[int]] = ..., observations: _Optional[_Iterable[bytes]] = ..., rewards: _Optional[_Iterable[float]] = ..., answered: _Optional[_Iterable[int]] = ..., seconds: _Optional[_Iterable[float]] = ..., payloads: _Optional[_Iterable[bytes]] = ..., aids: _Optional[_Iterable[bytes]] = ..., infos: _Optional[_Iterable[str]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class Arrays(_message.Message):
    __slots__ = ("tick", "steps", "terminated", "truncated", "observations", "actions", "rewards", "reward_dtype", "infos", "reward_vectors")
    TICK_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    REWARD_DTYPE_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    REWARD_VECTORS_FIELD_NUMBER: _ClassVar[int]
    tick: int
    steps: int
    terminated: bool
    truncated: bool
    observations: Table
    actions: Table
    rewards: bytes
    reward_dtype: str
    infos: Table
    reward_vectors: Table
    def __init__(self, tick: _Optional[int] = ..., steps: _Optional[int] = ..., terminated: bool = ..., truncated: bool = ..., observations: _Optional[_Union[Table, _Mapping]] = ..., actions: _Optional[_Union[Table, _Mapping]] = ..., rewards: _Optional[bytes] = ..., reward_dtype: _Optional[str] = ..., infos: _Optional[_Union[Table, _Mapping]] = ..., reward_vectors: _Optional[_Union[Table, _Mapping]] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("layout", "rows", "payloads")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    layout: bytes
    rows: bytes
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, layout: _Optional[bytes] = ..., rows: _Optional[bytes] = ..., payloads: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("dtype", "shape", "members", "is_integer", "key", "is_sparse")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    IS_INTEGER_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    IS_SPARSE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    members: _containers.RepeatedCompositeFieldContainer[Column]
    is_integer: bool
    key: str
    is_sparse: bool
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., members: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., is_integer: bool = ..., key: _Optional[str] = ..., is_sparse: bool = ...) -> None: ...

class AidsReply(_message.Message):
    __slots__ = ("tick", "aid", "seat", "aids")
    TICK_FIELD_NUMBER: _ClassVar[int]
    AID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    tick: int
    aid: int
    seat: int
    aids: _service_pb2.Aids
    def __init__(self, tick: _Optional[int] = ..., aid: _Optional[int] = ..., seat: _Optional[int] = ..., aids: _Optional[_Union[_service_pb2.Aids, _Mapping]] = ...) -> None: ...

class Absence(_message.Message):
    __slots__ = ("default_action",)
    DEFAULT_ACTION_FIELD_NUMBER: _ClassVar[int]
    default_action: bytes
    def __init__(self, default_action: _Optional[bytes] = ...) -> None: ...

from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Spec(_message.Message):
    __slots__ = ("descriptors", "actor_classes", "environment_config_type", "trial_config_type", "seats", "bounds", "teams", "player_counts", "action_names", "task_field", "rules")
    class BoundsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Bounds
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Bounds, _Mapping]] = ...) -> None: ...
    class TeamsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DESCRIPTORS_FIELD_NUMBER: _ClassVar[int]
    ACTOR_CLASSES_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_CONFIG_TYPE_FIELD_NUMBER: _ClassVar[int]
    TRIAL_CONFIG_TYPE_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    TEAMS_FIELD_NUMBER: _ClassVar[int]
    PLAYER_COUNTS_FIELD_NUMBER: _ClassVar[int]
    ACTION_NAMES_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    descriptors: bytes
    actor_classes: _containers.RepeatedCompositeFieldContainer[ActorClass]
    environment_config_type: str
    trial_config_type: str
    seats: _containers.RepeatedCompositeFieldContainer[SeatName]
    bounds: _containers.MessageMap[str, Bounds]
    teams: _containers.ScalarMap[str, str]
    player_counts: _containers.RepeatedScalarFieldContainer[int]
    action_names: _containers.RepeatedCompositeFieldContainer[ActionNames]
    task_field: str
    rules: str
    def __init__(self, descriptors: _Optional[bytes] = ..., actor_classes: _Optional[_Iterable[_Union[ActorClass, _Mapping]]] = ..., environment_config_type: _Optional[str] = ..., trial_config_type: _Optional[str] = ..., seats: _Optional[_Iterable[_Union[SeatName, _Mapping]]] = ..., bounds: _Optional[_Mapping[str, Bounds]] = ..., teams: _Optional[_Mapping[str, str]] = ..., player_counts: _Optional[_Iterable[int]] = ..., action_names: _Optional[_Iterable[_Union[ActionNames, _Mapping]]] = ..., task_field: _Optional[str] = ..., rules: _Optional[str] = ...) -> None: ...

class ActionNames(_message.Message):
    __slots__ = ("actor_class", "seat", "names", "payloads")
    ACTOR_CLASS_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    actor_class: str
    seat: str
    names: _containers.RepeatedScalarFieldContainer[str]
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, actor_class: _Optional[str] = ..., seat: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., payloads: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Bounds(_message.Message):
    __slots__ = ("min", "max", "length", "length_from")
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FROM_FIELD_NUMBER: _ClassVar[int]
    min: float
    max: float
    length: int
    length_from: str
    def __init__(self, min: _Optional[float] = ..., max: _Optional[float] = ..., length: _Optional[int] = ..., length_from: _Optional[str] = ...) -> None: ...

class ActorClass(_message.Message):
    __slots__ = ("name", "observation_type", "action_type", "config_type", "gives_feedback", "observation_values", "action_values", "observation_schema", "action_schema", "raw_replies", "chat", "simulated", "reward_values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_TYPE_FIELD_NUMBER: _ClassVar[int]
    ACTION_TYPE_FIELD_NUMBER: _ClassVar[int]
    CONFIG_TYPE_FIELD_NUMBER: _ClassVar[int]
    GIVES_FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_VALUES_FIELD_NUMBER: _ClassVar[int]
    ACTION_VALUES_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    ACTION_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    RAW_REPLIES_FIELD_NUMBER: _ClassVar[int]
    CHAT_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    REWARD_VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    observation_type: str
    action_type: str
    config_type: str
    gives_feedback: bool
    observation_values: ValueSpace
    action_values: ValueSpace
    observation_schema: str
    action_schema: str
    raw_replies: bool
    chat: Chat
    simulated: bool
    reward_values: ValueSpace
    def __init__(self, name: _Optional[str] = ..., observation_type: _Optional[str] = ..., action_type: _Optional[str] = ..., config_type: _Optional[str] = ..., gives_feedback: bool = ..., observation_values: _Optional[_Union[ValueSpace, _Mapping]] = ..., action_values: _Optional[_Union[ValueSpace, _Mapping]] = ..., observation_schema: _Optional[str] = ..., action_schema: _Optional[str] = ..., raw_replies: bool = ..., chat: _Optional[_Union[Chat, _Mapping]] = ..., simulated: bool = ..., reward_values: _Optional[_Union[ValueSpace, _Mapping]] = ...) -> None: ...

class Chat(_message.Message):
    __slots__ = ("tools",)
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ("name", "description", "parameters")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    parameters: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., parameters: _Optional[str] = ...) -> None: ...

class SeatName(_message.Message):
    __slots__ = ("name", "actor_class")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_CLASS_FIELD_NUMBER: _ClassVar[int]
    name: str
    actor_class: str
    def __init__(self, name: _Optional[str] = ..., actor_class: _Optional[str] = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("integer", "array", "text", "members")
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    integer: int
    array: Array
    text: str
    members: Values
    def __init__(self, integer: _Optional[int] = ..., array: _Optional[_Union[Array, _Mapping]] = ..., text: _Optional[str] = ..., members: _Optional[_Union[Values, _Mapping]] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, values: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Array(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class ValueSpace(_message.Message):
    __slots__ = ("kind", "low", "high", "characters", "members", "keys", "any_text")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[ValueSpace.Kind]
        KIND_DISCRETE: _ClassVar[ValueSpace.Kind]
        KIND_BOX: _ClassVar[ValueSpace.Kind]
        KIND_MULTI_DISCRETE: _ClassVar[ValueSpace.Kind]
        KIND_MULTI_BINARY: _ClassVar[ValueSpace.Kind]
        KIND_TEXT: _ClassVar[ValueSpace.Kind]
        KIND_TUPLE: _ClassVar[ValueSpace.Kind]
        KIND_DICT: _ClassVar[ValueSpace.Kind]
    KIND_UNSPECIFIED: ValueSpace.Kind
    KIND_DISCRETE: ValueSpace.Kind
    KIND_BOX: ValueSpace.Kind
    KIND_MULTI_DISCRETE: ValueSpace.Kind
    KIND_MULTI_BINARY: ValueSpace.Kind
    KIND_TEXT: ValueSpace.Kind
    KIND_TUPLE: ValueSpace.Kind
    KIND_DICT: ValueSpace.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ANY_TEXT_FIELD_NUMBER: _ClassVar[int]
    kind: ValueSpace.Kind
    low: Array
    high: Array
    characters: str
    members: _containers.RepeatedCompositeFieldContainer[ValueSpace]
    keys: _containers.RepeatedScalarFieldContainer[str]
    any_text: bool
    def __init__(self, kind: _Optional[_Union[ValueSpace.Kind, str]] = ..., low: _Optional[_Union[Array, _Mapping]] = ..., high: _Optional[_Union[Array, _Mapping]] = ..., characters: _Optional[str] = ..., members: _Optional[_Iterable[_Union[ValueSpace, _Mapping]]] = ..., keys: _Optional[_Iterable[str]] = ..., any_text: bool = ...) -> None: ...

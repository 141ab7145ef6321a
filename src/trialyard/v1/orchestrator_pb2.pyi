from trialyard.v1 import service_pb2 as _service_pb2
from trialyard.v1 import spec_pb2 as _spec_pb2
from trialyard.v1 import trial_pb2 as _trial_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Accepted(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TrialId(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class TrialIds(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class StartTrialsRequest(_message.Message):
    __slots__ = ("trials", "spec")
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    trials: _containers.RepeatedCompositeFieldContainer[_trial_pb2.TrialParams]
    spec: _spec_pb2.Spec
    def __init__(self, trials: _Optional[_Iterable[_Union[_trial_pb2.TrialParams, _Mapping]]] = ..., spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ...) -> None: ...

class TrialFilter(_message.Message):
    __slots__ = ("state", "reason", "properties", "id_prefix", "cursor", "repeats_cursor", "game", "actor", "outcome")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    ID_PREFIX_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    REPEATS_CURSOR_FIELD_NUMBER: _ClassVar[int]
    GAME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    state: _trial_pb2.TrialState
    reason: _service_pb2.EndReason
    properties: _containers.ScalarMap[str, str]
    id_prefix: str
    cursor: str
    repeats_cursor: bool
    game: str
    actor: str
    outcome: _service_pb2.Outcome
    def __init__(self, state: _Optional[_Union[_trial_pb2.TrialState, str]] = ..., reason: _Optional[_Union[_service_pb2.EndReason, str]] = ..., properties: _Optional[_Mapping[str, str]] = ..., id_prefix: _Optional[str] = ..., cursor: _Optional[str] = ..., repeats_cursor: bool = ..., game: _Optional[str] = ..., actor: _Optional[str] = ..., outcome: _Optional[_Union[_service_pb2.Outcome, str]] = ...) -> None: ...

class ListTrialsRequest(_message.Message):
    __slots__ = ("filter", "page_size", "page", "oldest_first", "with_overview", "without_property")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    WITH_OVERVIEW_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_PROPERTY_FIELD_NUMBER: _ClassVar[int]
    filter: TrialFilter
    page_size: int
    page: int
    oldest_first: bool
    with_overview: bool
    without_property: str
    def __init__(self, filter: _Optional[_Union[TrialFilter, _Mapping]] = ..., page_size: _Optional[int] = ..., page: _Optional[int] = ..., oldest_first: bool = ..., with_overview: bool = ..., without_property: _Optional[str] = ...) -> None: ...

class TrialList(_message.Message):
    __slots__ = ("trials", "next_page", "cursor", "damaged", "overview")
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    OVERVIEW_FIELD_NUMBER: _ClassVar[int]
    trials: _containers.RepeatedCompositeFieldContainer[_trial_pb2.TrialInfo]
    next_page: int
    cursor: str
    damaged: _containers.RepeatedScalarFieldContainer[str]
    overview: Overview
    def __init__(self, trials: _Optional[_Iterable[_Union[_trial_pb2.TrialInfo, _Mapping]]] = ..., next_page: _Optional[int] = ..., cursor: _Optional[str] = ..., damaged: _Optional[_Iterable[str]] = ..., overview: _Optional[_Union[Overview, _Mapping]] = ...) -> None: ...

class Overview(_message.Message):
    __slots__ = ("total", "games", "labels")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    GAMES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    total: int
    games: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, total: _Optional[int] = ..., games: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class ListPropertyValuesRequest(_message.Message):
    __slots__ = ("key", "limit")
    KEY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    key: str
    limit: int
    def __init__(self, key: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class PropertyValues(_message.Message):
    __slots__ = ("values",)
    class Use(_message.Message):
        __slots__ = ("value", "count", "latest")
        VALUE_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        LATEST_FIELD_NUMBER: _ClassVar[int]
        value: str
        count: int
        latest: _trial_pb2.TrialInfo
        def __init__(self, value: _Optional[str] = ..., count: _Optional[int] = ..., latest: _Optional[_Union[_trial_pb2.TrialInfo, _Mapping]] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[PropertyValues.Use]
    def __init__(self, values: _Optional[_Iterable[_Union[PropertyValues.Use, _Mapping]]] = ...) -> None: ...

class TerminateTrialsRequest(_message.Message):
    __slots__ = ("ids", "hard")
    IDS_FIELD_NUMBER: _ClassVar[int]
    HARD_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    hard: bool
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., hard: bool = ...) -> None: ...

class DeleteTrialsRequest(_message.Message):
    __slots__ = ("ids", "filter", "everything", "older_than")
    IDS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    EVERYTHING_FIELD_NUMBER: _ClassVar[int]
    OLDER_THAN_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    filter: TrialFilter
    everything: bool
    older_than: float
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., filter: _Optional[_Union[TrialFilter, _Mapping]] = ..., everything: bool = ..., older_than: _Optional[float] = ...) -> None: ...

class HoldRequest(_message.Message):
    __slots__ = ("weights", "runs")
    class RunsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    weights: _containers.RepeatedCompositeFieldContainer[WeightsReference]
    runs: _containers.ScalarMap[str, str]
    def __init__(self, weights: _Optional[_Iterable[_Union[WeightsReference, _Mapping]]] = ..., runs: _Optional[_Mapping[str, str]] = ...) -> None: ...

class SetPropertiesRequest(_message.Message):
    __slots__ = ("changes",)
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[PropertyChange]
    def __init__(self, changes: _Optional[_Iterable[_Union[PropertyChange, _Mapping]]] = ...) -> None: ...

class PropertyChange(_message.Message):
    __slots__ = ("id", "properties")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    id: str
    properties: _containers.ScalarMap[str, str]
    def __init__(self, id: _Optional[str] = ..., properties: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Deleted(_message.Message):
    __slots__ = ("count", "ids", "unnamed", "runs")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    UNNAMED_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    count: int
    ids: _containers.RepeatedScalarFieldContainer[str]
    unnamed: int
    runs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, count: _Optional[int] = ..., ids: _Optional[_Iterable[str]] = ..., unnamed: _Optional[int] = ..., runs: _Optional[_Iterable[str]] = ...) -> None: ...

class WholeRecords(_message.Message):
    __slots__ = ("records", "specs")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SPECS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[WholeRecord]
    specs: _containers.RepeatedCompositeFieldContainer[_spec_pb2.Spec]
    def __init__(self, records: _Optional[_Iterable[_Union[WholeRecord, _Mapping]]] = ..., specs: _Optional[_Iterable[_Union[_spec_pb2.Spec, _Mapping]]] = ...) -> None: ...

class WholeRecord(_message.Message):
    __slots__ = ("params", "spec", "record")
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    params: _trial_pb2.TrialParams
    spec: int
    record: _trial_pb2.Record
    def __init__(self, params: _Optional[_Union[_trial_pb2.TrialParams, _Mapping]] = ..., spec: _Optional[int] = ..., record: _Optional[_Union[_trial_pb2.Record, _Mapping]] = ...) -> None: ...

class ReadRecordRequest(_message.Message):
    __slots__ = ("id", "follow", "after")
    ID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    id: str
    follow: bool
    after: int
    def __init__(self, id: _Optional[str] = ..., follow: bool = ..., after: _Optional[int] = ...) -> None: ...

class RecordPart(_message.Message):
    __slots__ = ("params", "spec", "record", "place")
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    params: _trial_pb2.TrialParams
    spec: _spec_pb2.Spec
    record: _trial_pb2.Record
    place: int
    def __init__(self, params: _Optional[_Union[_trial_pb2.TrialParams, _Mapping]] = ..., spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ..., record: _Optional[_Union[_trial_pb2.Record, _Mapping]] = ..., place: _Optional[int] = ...) -> None: ...

class GiveFeedbackRequest(_message.Message):
    __slots__ = ("id", "feedback")
    ID_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    id: str
    feedback: _service_pb2.Feedback
    def __init__(self, id: _Optional[str] = ..., feedback: _Optional[_Union[_service_pb2.Feedback, _Mapping]] = ...) -> None: ...

class JoinTrialRequest(_message.Message):
    __slots__ = ("id", "name", "actor_class", "endpoint", "implementation", "label")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_CLASS_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    IMPLEMENTATION_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    actor_class: str
    endpoint: str
    implementation: str
    label: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., actor_class: _Optional[str] = ..., endpoint: _Optional[str] = ..., implementation: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...

class IssueTicketRequest(_message.Message):
    __slots__ = ("id", "name")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Ticket(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class ListServicesRequest(_message.Message):
    __slots__ = ("with_specs",)
    WITH_SPECS_FIELD_NUMBER: _ClassVar[int]
    with_specs: bool
    def __init__(self, with_specs: bool = ...) -> None: ...

class ServiceList(_message.Message):
    __slots__ = ("services", "api_version")
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    API_VERSION_FIELD_NUMBER: _ClassVar[int]
    services: _containers.RepeatedCompositeFieldContainer[ServiceInfo]
    api_version: int
    def __init__(self, services: _Optional[_Iterable[_Union[ServiceInfo, _Mapping]]] = ..., api_version: _Optional[int] = ...) -> None: ...

class ServiceInfo(_message.Message):
    __slots__ = ("name", "endpoint", "environments", "actors", "load", "draining", "stalled", "specs", "hello")
    class SpecsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _spec_pb2.Spec
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    ACTORS_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    SPECS_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    name: str
    endpoint: str
    environments: _containers.RepeatedScalarFieldContainer[str]
    actors: _containers.RepeatedScalarFieldContainer[str]
    load: int
    draining: bool
    stalled: bool
    specs: _containers.MessageMap[str, _spec_pb2.Spec]
    hello: _service_pb2.Hello
    def __init__(self, name: _Optional[str] = ..., endpoint: _Optional[str] = ..., environments: _Optional[_Iterable[str]] = ..., actors: _Optional[_Iterable[str]] = ..., load: _Optional[int] = ..., draining: bool = ..., stalled: bool = ..., specs: _Optional[_Mapping[str, _spec_pb2.Spec]] = ..., hello: _Optional[_Union[_service_pb2.Hello, _Mapping]] = ...) -> None: ...

class WeightsUpload(_message.Message):
    __slots__ = ("name", "properties", "data", "sha256")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    name: str
    properties: _containers.ScalarMap[str, str]
    data: bytes
    sha256: str
    def __init__(self, name: _Optional[str] = ..., properties: _Optional[_Mapping[str, str]] = ..., data: _Optional[bytes] = ..., sha256: _Optional[str] = ...) -> None: ...

class WeightsReference(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ReadWeightsRequest(_message.Message):
    __slots__ = ("weights", "offset")
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    weights: WeightsReference
    offset: int
    def __init__(self, weights: _Optional[_Union[WeightsReference, _Mapping]] = ..., offset: _Optional[int] = ...) -> None: ...

class ListWeightsRequest(_message.Message):
    __slots__ = ("name", "after")
    NAME_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    name: str
    after: WeightsReference
    def __init__(self, name: _Optional[str] = ..., after: _Optional[_Union[WeightsReference, _Mapping]] = ...) -> None: ...

class WeightsList(_message.Message):
    __slots__ = ("versions",)
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedCompositeFieldContainer[_service_pb2.WeightsVersion]
    def __init__(self, versions: _Optional[_Iterable[_Union[_service_pb2.WeightsVersion, _Mapping]]] = ...) -> None: ...

class WeightsNumbers(_message.Message):
    __slots__ = ("name", "versions")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    versions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., versions: _Optional[_Iterable[int]] = ...) -> None: ...

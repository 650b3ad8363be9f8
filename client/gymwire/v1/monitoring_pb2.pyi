from gymwire.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EpisodeTotals(_message.Message):
    __slots__ = ("count", "returns", "steps")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    RETURNS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    count: int
    returns: float
    steps: int
    def __init__(self, count: _Optional[int] = ..., returns: _Optional[float] = ..., steps: _Optional[int] = ...) -> None: ...

class WorkerStatus(_message.Message):
    __slots__ = ("number", "slots", "pool_labels", "memory_bytes", "cpu_seconds")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    POOL_LABELS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    number: int
    slots: int
    pool_labels: _containers.RepeatedScalarFieldContainer[str]
    memory_bytes: int
    cpu_seconds: float
    def __init__(self, number: _Optional[int] = ..., slots: _Optional[int] = ..., pool_labels: _Optional[_Iterable[str]] = ..., memory_bytes: _Optional[int] = ..., cpu_seconds: _Optional[float] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("number", "time", "pool_label", "environment_id", "slot", "source", "type", "text", "traceback", "operation")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    POOL_LABEL_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_ID_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: float
    pool_label: str
    environment_id: str
    slot: int
    source: str
    type: str
    text: str
    traceback: str
    operation: str
    def __init__(self, number: _Optional[int] = ..., time: _Optional[float] = ..., pool_label: _Optional[str] = ..., environment_id: _Optional[str] = ..., slot: _Optional[int] = ..., source: _Optional[str] = ..., type: _Optional[str] = ..., text: _Optional[str] = ..., traceback: _Optional[str] = ..., operation: _Optional[str] = ...) -> None: ...

class ListEventsRequest(_message.Message):
    __slots__ = ("after",)
    AFTER_FIELD_NUMBER: _ClassVar[int]
    after: int
    def __init__(self, after: _Optional[int] = ...) -> None: ...

class ListEventsResponse(_message.Message):
    __slots__ = ("events",)
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...

class PeekRequest(_message.Message):
    __slots__ = ("pool_label", "slot")
    POOL_LABEL_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    pool_label: str
    slot: int
    def __init__(self, pool_label: _Optional[str] = ..., slot: _Optional[int] = ...) -> None: ...

class PeekResponse(_message.Message):
    __slots__ = ("observation", "problem")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    observation: _values_pb2.Value
    problem: str
    def __init__(self, observation: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., problem: _Optional[str] = ...) -> None: ...

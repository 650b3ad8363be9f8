from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    REASON_INVALID_REQUEST: _ClassVar[Reason]
    REASON_ENVIRONMENT_FAILED: _ClassVar[Reason]
    REASON_ENVIRONMENT_LOST: _ClassVar[Reason]
    REASON_SNAPSHOT: _ClassVar[Reason]
    REASON_UNAVAILABLE: _ClassVar[Reason]
    REASON_DENIED: _ClassVar[Reason]
    REASON_UNAUTHENTICATED: _ClassVar[Reason]
    REASON_AT_CAPACITY: _ClassVar[Reason]
    REASON_UNKNOWN_POOL: _ClassVar[Reason]
    REASON_UNKNOWN_ATTRIBUTE: _ClassVar[Reason]
    REASON_TAKEN_OVER: _ClassVar[Reason]
    REASON_SEAT_TIMEOUT: _ClassVar[Reason]
REASON_UNSPECIFIED: Reason
REASON_INVALID_REQUEST: Reason
REASON_ENVIRONMENT_FAILED: Reason
REASON_ENVIRONMENT_LOST: Reason
REASON_SNAPSHOT: Reason
REASON_UNAVAILABLE: Reason
REASON_DENIED: Reason
REASON_UNAUTHENTICATED: Reason
REASON_AT_CAPACITY: Reason
REASON_UNKNOWN_POOL: Reason
REASON_UNKNOWN_ATTRIBUTE: Reason
REASON_TAKEN_OVER: Reason
REASON_SEAT_TIMEOUT: Reason

class Error(_message.Message):
    __slots__ = ("reason", "message", "failures", "setting", "missing_snapshot_ids", "records")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    SETTING_FIELD_NUMBER: _ClassVar[int]
    MISSING_SNAPSHOT_IDS_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    reason: Reason
    message: str
    failures: _containers.RepeatedCompositeFieldContainer[SlotFailure]
    setting: str
    missing_snapshot_ids: _containers.RepeatedScalarFieldContainer[str]
    records: _containers.RepeatedCompositeFieldContainer[SlotRecord]
    def __init__(self, reason: _Optional[_Union[Reason, str]] = ..., message: _Optional[str] = ..., failures: _Optional[_Iterable[_Union[SlotFailure, _Mapping]]] = ..., setting: _Optional[str] = ..., missing_snapshot_ids: _Optional[_Iterable[str]] = ..., records: _Optional[_Iterable[_Union[SlotRecord, _Mapping]]] = ...) -> None: ...

class SlotRecord(_message.Message):
    __slots__ = ("slot", "file", "problem")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    slot: int
    file: bytes
    problem: str
    def __init__(self, slot: _Optional[int] = ..., file: _Optional[bytes] = ..., problem: _Optional[str] = ...) -> None: ...

class SlotFailure(_message.Message):
    __slots__ = ("slot", "type", "message", "traceback")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    type: str
    message: str
    traceback: str
    def __init__(self, slot: _Optional[int] = ..., type: _Optional[str] = ..., message: _Optional[str] = ..., traceback: _Optional[str] = ...) -> None: ...

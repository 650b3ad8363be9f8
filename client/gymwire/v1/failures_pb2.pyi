from gymwire.v1 import environments_pb2 as _environments_pb2
from gymwire.v1 import errors_pb2 as _errors_pb2
from gymwire.v1 import snapshots_pb2 as _snapshots_pb2
from gymwire.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FailureFile(_message.Message):
    __slots__ = ("format_version", "size", "zstd", "key_id", "signature", "definitions")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ZSTD_FIELD_NUMBER: _ClassVar[int]
    KEY_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    DEFINITIONS_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    size: int
    zstd: bytes
    key_id: str
    signature: bytes
    definitions: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, format_version: _Optional[int] = ..., size: _Optional[int] = ..., zstd: _Optional[bytes] = ..., key_id: _Optional[str] = ..., signature: _Optional[bytes] = ..., definitions: _Optional[_Iterable[bytes]] = ...) -> None: ...

class FailureRecord(_message.Message):
    __slots__ = ("failure", "spec", "slot_arguments", "wrapper_paths", "definition_hashes", "origin", "first_slot", "num_slots", "autoreset", "per_slot", "batched", "snapshot_method", "global_seed", "global_random", "truncate_lost", "lost", "step_timeout", "birth", "checkpoint", "entries", "observation_digest", "python_version")
    class Entry(_message.Message):
        __slots__ = ("request", "state", "digest", "was_skipped")
        REQUEST_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        DIGEST_FIELD_NUMBER: _ClassVar[int]
        WAS_SKIPPED_FIELD_NUMBER: _ClassVar[int]
        request: bytes
        state: bytes
        digest: int
        was_skipped: bool
        def __init__(self, request: _Optional[bytes] = ..., state: _Optional[bytes] = ..., digest: _Optional[int] = ..., was_skipped: bool = ...) -> None: ...
    class SlotArgumentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _values_pb2.Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
    class DefinitionHashesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SLOT_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    WRAPPER_PATHS_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_HASHES_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FIRST_SLOT_FIELD_NUMBER: _ClassVar[int]
    NUM_SLOTS_FIELD_NUMBER: _ClassVar[int]
    AUTORESET_FIELD_NUMBER: _ClassVar[int]
    PER_SLOT_FIELD_NUMBER: _ClassVar[int]
    BATCHED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_METHOD_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_SEED_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_RANDOM_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_LOST_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    STEP_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    BIRTH_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    failure: _errors_pb2.SlotFailure
    spec: _environments_pb2.EnvironmentSpec
    slot_arguments: _containers.MessageMap[str, _values_pb2.Value]
    wrapper_paths: _containers.RepeatedScalarFieldContainer[str]
    definition_hashes: _containers.ScalarMap[str, bytes]
    origin: _snapshots_pb2.Origin
    first_slot: int
    num_slots: int
    autoreset: _environments_pb2.Autoreset
    per_slot: bool
    batched: bool
    snapshot_method: str
    global_seed: int
    global_random: bool
    truncate_lost: bool
    lost: bool
    step_timeout: float
    birth: _values_pb2.Value
    checkpoint: bytes
    entries: _containers.RepeatedCompositeFieldContainer[FailureRecord.Entry]
    observation_digest: int
    python_version: str
    def __init__(self, failure: _Optional[_Union[_errors_pb2.SlotFailure, _Mapping]] = ..., spec: _Optional[_Union[_environments_pb2.EnvironmentSpec, _Mapping]] = ..., slot_arguments: _Optional[_Mapping[str, _values_pb2.Value]] = ..., wrapper_paths: _Optional[_Iterable[str]] = ..., definition_hashes: _Optional[_Mapping[str, bytes]] = ..., origin: _Optional[_Union[_snapshots_pb2.Origin, _Mapping]] = ..., first_slot: _Optional[int] = ..., num_slots: _Optional[int] = ..., autoreset: _Optional[_Union[_environments_pb2.Autoreset, str]] = ..., per_slot: bool = ..., batched: bool = ..., snapshot_method: _Optional[str] = ..., global_seed: _Optional[int] = ..., global_random: bool = ..., truncate_lost: bool = ..., lost: bool = ..., step_timeout: _Optional[float] = ..., birth: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., checkpoint: _Optional[bytes] = ..., entries: _Optional[_Iterable[_Union[FailureRecord.Entry, _Mapping]]] = ..., observation_digest: _Optional[int] = ..., python_version: _Optional[str] = ...) -> None: ...

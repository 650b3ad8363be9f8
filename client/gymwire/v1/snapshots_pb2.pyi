from gymwire.v1 import environments_pb2 as _environments_pb2
from gymwire.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PHASE_UNSPECIFIED: _ClassVar[Phase]
    PHASE_RUNNING: _ClassVar[Phase]
    PHASE_DONE: _ClassVar[Phase]
    PHASE_FAILED: _ClassVar[Phase]
    PHASE_LOST: _ClassVar[Phase]
PHASE_UNSPECIFIED: Phase
PHASE_RUNNING: Phase
PHASE_DONE: Phase
PHASE_FAILED: Phase
PHASE_LOST: Phase

class SnapshotFile(_message.Message):
    __slots__ = ("format_version", "checksum", "size", "zstd")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ZSTD_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    checksum: bytes
    size: int
    zstd: bytes
    def __init__(self, format_version: _Optional[int] = ..., checksum: _Optional[bytes] = ..., size: _Optional[int] = ..., zstd: _Optional[bytes] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("blocks", "contents")
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    contents: _containers.RepeatedCompositeFieldContainer[Content]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., contents: _Optional[_Iterable[_Union[Content, _Mapping]]] = ...) -> None: ...

class Content(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    data: bytes
    def __init__(self, name: _Optional[bytes] = ..., data: _Optional[bytes] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("origin", "count", "columns", "state", "content_names", "digest", "key")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_NAMES_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    count: int
    columns: _values_pb2.Value
    state: SlotState
    content_names: bytes
    digest: bytes
    key: bytes
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., count: _Optional[int] = ..., columns: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., state: _Optional[_Union[SlotState, _Mapping]] = ..., content_names: _Optional[bytes] = ..., digest: _Optional[bytes] = ..., key: _Optional[bytes] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("spec", "fingerprint", "method", "versions", "code", "identity")
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class CodeEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    SPEC_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    spec: _environments_pb2.EnvironmentSpec
    fingerprint: bytes
    method: _environments_pb2.SnapshotMethod
    versions: _containers.ScalarMap[str, str]
    code: _containers.ScalarMap[str, int]
    identity: bytes
    def __init__(self, spec: _Optional[_Union[_environments_pb2.EnvironmentSpec, _Mapping]] = ..., fingerprint: _Optional[bytes] = ..., method: _Optional[_Union[_environments_pb2.SnapshotMethod, str]] = ..., versions: _Optional[_Mapping[str, str]] = ..., code: _Optional[_Mapping[str, int]] = ..., identity: _Optional[bytes] = ...) -> None: ...

class SlotState(_message.Message):
    __slots__ = ("data", "opaque", "operations", "digest", "phase", "last", "global_random", "birth", "assignments", "attributes", "needs_own_process", "fallback", "salvage", "entropy", "is_checkpoint", "checked_resets", "folders", "has_changed_spaces")
    DATA_FIELD_NUMBER: _ClassVar[int]
    OPAQUE_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_RANDOM_FIELD_NUMBER: _ClassVar[int]
    BIRTH_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    NEEDS_OWN_PROCESS_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    SALVAGE_FIELD_NUMBER: _ClassVar[int]
    ENTROPY_FIELD_NUMBER: _ClassVar[int]
    IS_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    CHECKED_RESETS_FIELD_NUMBER: _ClassVar[int]
    FOLDERS_FIELD_NUMBER: _ClassVar[int]
    HAS_CHANGED_SPACES_FIELD_NUMBER: _ClassVar[int]
    data: _values_pb2.Value
    opaque: Opaque
    operations: _containers.RepeatedScalarFieldContainer[bytes]
    digest: int
    phase: Phase
    last: _values_pb2.Value
    global_random: _values_pb2.Value
    birth: _values_pb2.Value
    assignments: _containers.RepeatedScalarFieldContainer[bytes]
    attributes: Opaque
    needs_own_process: bool
    fallback: SlotState
    salvage: bool
    entropy: int
    is_checkpoint: bool
    checked_resets: Opaque
    folders: Opaque
    has_changed_spaces: bool
    def __init__(self, data: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., opaque: _Optional[_Union[Opaque, _Mapping]] = ..., operations: _Optional[_Iterable[bytes]] = ..., digest: _Optional[int] = ..., phase: _Optional[_Union[Phase, str]] = ..., last: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., global_random: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., birth: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., assignments: _Optional[_Iterable[bytes]] = ..., attributes: _Optional[_Union[Opaque, _Mapping]] = ..., needs_own_process: bool = ..., fallback: _Optional[_Union[SlotState, _Mapping]] = ..., salvage: bool = ..., entropy: _Optional[int] = ..., is_checkpoint: bool = ..., checked_resets: _Optional[_Union[Opaque, _Mapping]] = ..., folders: _Optional[_Union[Opaque, _Mapping]] = ..., has_changed_spaces: bool = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("folders",)
    FOLDERS_FIELD_NUMBER: _ClassVar[int]
    folders: _containers.RepeatedCompositeFieldContainer[SavedFolder]
    def __init__(self, folders: _Optional[_Iterable[_Union[SavedFolder, _Mapping]]] = ...) -> None: ...

class SavedFolder(_message.Message):
    __slots__ = ("attribute", "held_as", "entries")
    class HeldAs(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        HELD_AS_UNSPECIFIED: _ClassVar[SavedFolder.HeldAs]
        HELD_AS_NONE: _ClassVar[SavedFolder.HeldAs]
        HELD_AS_TEXT: _ClassVar[SavedFolder.HeldAs]
        HELD_AS_PATH: _ClassVar[SavedFolder.HeldAs]
        HELD_AS_TEMPORARY_DIRECTORY: _ClassVar[SavedFolder.HeldAs]
    HELD_AS_UNSPECIFIED: SavedFolder.HeldAs
    HELD_AS_NONE: SavedFolder.HeldAs
    HELD_AS_TEXT: SavedFolder.HeldAs
    HELD_AS_PATH: SavedFolder.HeldAs
    HELD_AS_TEMPORARY_DIRECTORY: SavedFolder.HeldAs
    ATTRIBUTE_FIELD_NUMBER: _ClassVar[int]
    HELD_AS_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    attribute: str
    held_as: SavedFolder.HeldAs
    entries: _containers.RepeatedCompositeFieldContainer[FolderEntry]
    def __init__(self, attribute: _Optional[str] = ..., held_as: _Optional[_Union[SavedFolder.HeldAs, str]] = ..., entries: _Optional[_Iterable[_Union[FolderEntry, _Mapping]]] = ...) -> None: ...

class FolderEntry(_message.Message):
    __slots__ = ("path", "kind", "mode", "mtime_ns", "content_names", "target", "target_folder")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[FolderEntry.Kind]
        KIND_FOLDER: _ClassVar[FolderEntry.Kind]
        KIND_FILE: _ClassVar[FolderEntry.Kind]
        KIND_SYMLINK: _ClassVar[FolderEntry.Kind]
        KIND_HARD_LINK: _ClassVar[FolderEntry.Kind]
        KIND_FIFO: _ClassVar[FolderEntry.Kind]
    KIND_UNSPECIFIED: FolderEntry.Kind
    KIND_FOLDER: FolderEntry.Kind
    KIND_FILE: FolderEntry.Kind
    KIND_SYMLINK: FolderEntry.Kind
    KIND_HARD_LINK: FolderEntry.Kind
    KIND_FIFO: FolderEntry.Kind
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MTIME_NS_FIELD_NUMBER: _ClassVar[int]
    CONTENT_NAMES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    TARGET_FOLDER_FIELD_NUMBER: _ClassVar[int]
    path: bytes
    kind: FolderEntry.Kind
    mode: int
    mtime_ns: int
    content_names: bytes
    target: bytes
    target_folder: int
    def __init__(self, path: _Optional[bytes] = ..., kind: _Optional[_Union[FolderEntry.Kind, str]] = ..., mode: _Optional[int] = ..., mtime_ns: _Optional[int] = ..., content_names: _Optional[bytes] = ..., target: _Optional[bytes] = ..., target_folder: _Optional[int] = ...) -> None: ...

class Opaque(_message.Message):
    __slots__ = ("zstd", "key_id", "signature", "content_signature")
    ZSTD_FIELD_NUMBER: _ClassVar[int]
    KEY_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    zstd: bytes
    key_id: str
    signature: bytes
    content_signature: bytes
    def __init__(self, zstd: _Optional[bytes] = ..., key_id: _Optional[str] = ..., signature: _Optional[bytes] = ..., content_signature: _Optional[bytes] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("verb", "arguments")
    class Verb(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        VERB_UNSPECIFIED: _ClassVar[Operation.Verb]
        VERB_RESET: _ClassVar[Operation.Verb]
        VERB_STEP: _ClassVar[Operation.Verb]
        VERB_CALL: _ClassVar[Operation.Verb]
        VERB_GET: _ClassVar[Operation.Verb]
        VERB_SET: _ClassVar[Operation.Verb]
        VERB_RENDER: _ClassVar[Operation.Verb]
        VERB_RESEED: _ClassVar[Operation.Verb]
    VERB_UNSPECIFIED: Operation.Verb
    VERB_RESET: Operation.Verb
    VERB_STEP: Operation.Verb
    VERB_CALL: Operation.Verb
    VERB_GET: Operation.Verb
    VERB_SET: Operation.Verb
    VERB_RENDER: Operation.Verb
    VERB_RESEED: Operation.Verb
    VERB_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    verb: Operation.Verb
    arguments: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    def __init__(self, verb: _Optional[_Union[Operation.Verb, str]] = ..., arguments: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ...) -> None: ...

class SnapshotSource(_message.Message):
    __slots__ = ("snapshot_id", "file", "indexes")
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    snapshot_id: str
    file: bytes
    indexes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, snapshot_id: _Optional[str] = ..., file: _Optional[bytes] = ..., indexes: _Optional[_Iterable[int]] = ...) -> None: ...

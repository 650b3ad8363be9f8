from gymwire.v1 import direct_pb2 as _direct_pb2
from gymwire.v1 import environments_pb2 as _environments_pb2
from gymwire.v1 import errors_pb2 as _errors_pb2
from gymwire.v1 import monitoring_pb2 as _monitoring_pb2
from gymwire.v1 import snapshots_pb2 as _snapshots_pb2
from gymwire.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Order(_message.Message):
    __slots__ = ("epoch", "sequence", "acknowledged", "received", "awaited")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    sequence: int
    acknowledged: int
    received: int
    awaited: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, epoch: _Optional[int] = ..., sequence: _Optional[int] = ..., acknowledged: _Optional[int] = ..., received: _Optional[int] = ..., awaited: _Optional[_Iterable[int]] = ...) -> None: ...

class Encoding(_message.Message):
    __slots__ = ("plain_numbers", "per_slot", "shards", "zstd", "batched_turns")
    PLAIN_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    PER_SLOT_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    ZSTD_FIELD_NUMBER: _ClassVar[int]
    BATCHED_TURNS_FIELD_NUMBER: _ClassVar[int]
    plain_numbers: bool
    per_slot: bool
    shards: bool
    zstd: bool
    batched_turns: bool
    def __init__(self, plain_numbers: bool = ..., per_slot: bool = ..., shards: bool = ..., zstd: bool = ..., batched_turns: bool = ...) -> None: ...

class Pool(_message.Message):
    __slots__ = ("id", "description", "num_slots", "shard_sizes", "autoreset", "recovery", "epoch", "direct", "checkpoints_in_replies")
    ID_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    NUM_SLOTS_FIELD_NUMBER: _ClassVar[int]
    SHARD_SIZES_FIELD_NUMBER: _ClassVar[int]
    AUTORESET_FIELD_NUMBER: _ClassVar[int]
    RECOVERY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    DIRECT_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_IN_REPLIES_FIELD_NUMBER: _ClassVar[int]
    id: str
    description: _environments_pb2.Description
    num_slots: int
    shard_sizes: _containers.RepeatedScalarFieldContainer[int]
    autoreset: _environments_pb2.Autoreset
    recovery: bool
    epoch: int
    direct: _direct_pb2.DirectAccess
    checkpoints_in_replies: bool
    def __init__(self, id: _Optional[str] = ..., description: _Optional[_Union[_environments_pb2.Description, _Mapping]] = ..., num_slots: _Optional[int] = ..., shard_sizes: _Optional[_Iterable[int]] = ..., autoreset: _Optional[_Union[_environments_pb2.Autoreset, str]] = ..., recovery: bool = ..., epoch: _Optional[int] = ..., direct: _Optional[_Union[_direct_pb2.DirectAccess, _Mapping]] = ..., checkpoints_in_replies: bool = ...) -> None: ...

class StreamRequest(_message.Message):
    __slots__ = ("id", "release", "step", "reset", "observe", "render", "call", "take_snapshot", "restore", "fork", "rollout", "get_server_info", "list_environments", "describe_environment", "create_pool", "get_pool", "list_pools", "close_pool", "export_snapshot", "import_snapshot", "delete_snapshots", "open_seat", "take_over", "heartbeat", "list_events", "peek")
    ID_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    OBSERVE_FIELD_NUMBER: _ClassVar[int]
    RENDER_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    TAKE_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    GET_SERVER_INFO_FIELD_NUMBER: _ClassVar[int]
    LIST_ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    CREATE_POOL_FIELD_NUMBER: _ClassVar[int]
    GET_POOL_FIELD_NUMBER: _ClassVar[int]
    LIST_POOLS_FIELD_NUMBER: _ClassVar[int]
    CLOSE_POOL_FIELD_NUMBER: _ClassVar[int]
    EXPORT_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    IMPORT_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DELETE_SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    OPEN_SEAT_FIELD_NUMBER: _ClassVar[int]
    TAKE_OVER_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    LIST_EVENTS_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    id: int
    release: _containers.RepeatedScalarFieldContainer[str]
    step: StepRequest
    reset: ResetRequest
    observe: ObserveRequest
    render: RenderRequest
    call: CallRequest
    take_snapshot: TakeSnapshotRequest
    restore: RestoreRequest
    fork: ForkRequest
    rollout: RolloutRequest
    get_server_info: GetServerInfoRequest
    list_environments: ListEnvironmentsRequest
    describe_environment: DescribeEnvironmentRequest
    create_pool: CreatePoolRequest
    get_pool: GetPoolRequest
    list_pools: ListPoolsRequest
    close_pool: ClosePoolRequest
    export_snapshot: ExportSnapshotRequest
    import_snapshot: ImportSnapshotRequest
    delete_snapshots: DeleteSnapshotsRequest
    open_seat: OpenSeatRequest
    take_over: TakeOverRequest
    heartbeat: HeartbeatRequest
    list_events: _monitoring_pb2.ListEventsRequest
    peek: _monitoring_pb2.PeekRequest
    def __init__(self, id: _Optional[int] = ..., release: _Optional[_Iterable[str]] = ..., step: _Optional[_Union[StepRequest, _Mapping]] = ..., reset: _Optional[_Union[ResetRequest, _Mapping]] = ..., observe: _Optional[_Union[ObserveRequest, _Mapping]] = ..., render: _Optional[_Union[RenderRequest, _Mapping]] = ..., call: _Optional[_Union[CallRequest, _Mapping]] = ..., take_snapshot: _Optional[_Union[TakeSnapshotRequest, _Mapping]] = ..., restore: _Optional[_Union[RestoreRequest, _Mapping]] = ..., fork: _Optional[_Union[ForkRequest, _Mapping]] = ..., rollout: _Optional[_Union[RolloutRequest, _Mapping]] = ..., get_server_info: _Optional[_Union[GetServerInfoRequest, _Mapping]] = ..., list_environments: _Optional[_Union[ListEnvironmentsRequest, _Mapping]] = ..., describe_environment: _Optional[_Union[DescribeEnvironmentRequest, _Mapping]] = ..., create_pool: _Optional[_Union[CreatePoolRequest, _Mapping]] = ..., get_pool: _Optional[_Union[GetPoolRequest, _Mapping]] = ..., list_pools: _Optional[_Union[ListPoolsRequest, _Mapping]] = ..., close_pool: _Optional[_Union[ClosePoolRequest, _Mapping]] = ..., export_snapshot: _Optional[_Union[ExportSnapshotRequest, _Mapping]] = ..., import_snapshot: _Optional[_Union[ImportSnapshotRequest, _Mapping]] = ..., delete_snapshots: _Optional[_Union[DeleteSnapshotsRequest, _Mapping]] = ..., open_seat: _Optional[_Union[OpenSeatRequest, _Mapping]] = ..., take_over: _Optional[_Union[TakeOverRequest, _Mapping]] = ..., heartbeat: _Optional[_Union[HeartbeatRequest, _Mapping]] = ..., list_events: _Optional[_Union[_monitoring_pb2.ListEventsRequest, _Mapping]] = ..., peek: _Optional[_Union[_monitoring_pb2.PeekRequest, _Mapping]] = ...) -> None: ...

class StreamResponse(_message.Message):
    __slots__ = ("id", "error", "step", "reset", "observe", "render", "call", "take_snapshot", "restore", "fork", "rollout", "get_server_info", "list_environments", "describe_environment", "create_pool", "get_pool", "list_pools", "close_pool", "export_snapshot", "import_snapshot", "delete_snapshots", "open_seat", "take_over", "heartbeat", "list_events", "peek", "draining", "warnings", "digest", "environment_seconds", "server_seconds", "unrepeatable", "needs_check", "losses", "checkpoints", "contents")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    OBSERVE_FIELD_NUMBER: _ClassVar[int]
    RENDER_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    TAKE_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    GET_SERVER_INFO_FIELD_NUMBER: _ClassVar[int]
    LIST_ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    CREATE_POOL_FIELD_NUMBER: _ClassVar[int]
    GET_POOL_FIELD_NUMBER: _ClassVar[int]
    LIST_POOLS_FIELD_NUMBER: _ClassVar[int]
    CLOSE_POOL_FIELD_NUMBER: _ClassVar[int]
    EXPORT_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    IMPORT_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DELETE_SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    OPEN_SEAT_FIELD_NUMBER: _ClassVar[int]
    TAKE_OVER_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    LIST_EVENTS_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SERVER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    UNREPEATABLE_FIELD_NUMBER: _ClassVar[int]
    NEEDS_CHECK_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: _errors_pb2.Error
    step: StepResponse
    reset: ResetResponse
    observe: ObserveResponse
    render: RenderResponse
    call: CallResponse
    take_snapshot: TakeSnapshotResponse
    restore: RestoreResponse
    fork: ForkResponse
    rollout: RolloutResponse
    get_server_info: GetServerInfoResponse
    list_environments: ListEnvironmentsResponse
    describe_environment: DescribeEnvironmentResponse
    create_pool: CreatePoolResponse
    get_pool: GetPoolResponse
    list_pools: ListPoolsResponse
    close_pool: ClosePoolResponse
    export_snapshot: ExportSnapshotResponse
    import_snapshot: ImportSnapshotResponse
    delete_snapshots: DeleteSnapshotsResponse
    open_seat: OpenSeatResponse
    take_over: TakeOverResponse
    heartbeat: HeartbeatResponse
    list_events: _monitoring_pb2.ListEventsResponse
    peek: _monitoring_pb2.PeekResponse
    draining: bool
    warnings: _containers.RepeatedScalarFieldContainer[str]
    digest: int
    environment_seconds: float
    server_seconds: float
    unrepeatable: bool
    needs_check: bool
    losses: int
    checkpoints: _containers.RepeatedCompositeFieldContainer[SlotCheckpoint]
    contents: _containers.RepeatedCompositeFieldContainer[_snapshots_pb2.Content]
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[_errors_pb2.Error, _Mapping]] = ..., step: _Optional[_Union[StepResponse, _Mapping]] = ..., reset: _Optional[_Union[ResetResponse, _Mapping]] = ..., observe: _Optional[_Union[ObserveResponse, _Mapping]] = ..., render: _Optional[_Union[RenderResponse, _Mapping]] = ..., call: _Optional[_Union[CallResponse, _Mapping]] = ..., take_snapshot: _Optional[_Union[TakeSnapshotResponse, _Mapping]] = ..., restore: _Optional[_Union[RestoreResponse, _Mapping]] = ..., fork: _Optional[_Union[ForkResponse, _Mapping]] = ..., rollout: _Optional[_Union[RolloutResponse, _Mapping]] = ..., get_server_info: _Optional[_Union[GetServerInfoResponse, _Mapping]] = ..., list_environments: _Optional[_Union[ListEnvironmentsResponse, _Mapping]] = ..., describe_environment: _Optional[_Union[DescribeEnvironmentResponse, _Mapping]] = ..., create_pool: _Optional[_Union[CreatePoolResponse, _Mapping]] = ..., get_pool: _Optional[_Union[GetPoolResponse, _Mapping]] = ..., list_pools: _Optional[_Union[ListPoolsResponse, _Mapping]] = ..., close_pool: _Optional[_Union[ClosePoolResponse, _Mapping]] = ..., export_snapshot: _Optional[_Union[ExportSnapshotResponse, _Mapping]] = ..., import_snapshot: _Optional[_Union[ImportSnapshotResponse, _Mapping]] = ..., delete_snapshots: _Optional[_Union[DeleteSnapshotsResponse, _Mapping]] = ..., open_seat: _Optional[_Union[OpenSeatResponse, _Mapping]] = ..., take_over: _Optional[_Union[TakeOverResponse, _Mapping]] = ..., heartbeat: _Optional[_Union[HeartbeatResponse, _Mapping]] = ..., list_events: _Optional[_Union[_monitoring_pb2.ListEventsResponse, _Mapping]] = ..., peek: _Optional[_Union[_monitoring_pb2.PeekResponse, _Mapping]] = ..., draining: bool = ..., warnings: _Optional[_Iterable[str]] = ..., digest: _Optional[int] = ..., environment_seconds: _Optional[float] = ..., server_seconds: _Optional[float] = ..., unrepeatable: bool = ..., needs_check: bool = ..., losses: _Optional[int] = ..., checkpoints: _Optional[_Iterable[_Union[SlotCheckpoint, _Mapping]]] = ..., contents: _Optional[_Iterable[_Union[_snapshots_pb2.Content, _Mapping]]] = ...) -> None: ...

class SlotCheckpoint(_message.Message):
    __slots__ = ("slot", "block")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    block: bytes
    def __init__(self, slot: _Optional[int] = ..., block: _Optional[bytes] = ...) -> None: ...

class GetServerInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetServerInfoResponse(_message.Message):
    __slots__ = ("server_id", "version", "capabilities", "key_id", "limits", "lease_seconds", "draining", "workers", "used_slots", "free_slots", "steps", "direct", "own_slots")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    KEY_ID_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    USED_SLOTS_FIELD_NUMBER: _ClassVar[int]
    FREE_SLOTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    DIRECT_FIELD_NUMBER: _ClassVar[int]
    OWN_SLOTS_FIELD_NUMBER: _ClassVar[int]
    server_id: str
    version: str
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    key_id: str
    limits: _containers.ScalarMap[str, float]
    lease_seconds: float
    draining: bool
    workers: int
    used_slots: int
    free_slots: int
    steps: int
    direct: _direct_pb2.DirectAccess
    own_slots: int
    def __init__(self, server_id: _Optional[str] = ..., version: _Optional[str] = ..., capabilities: _Optional[_Iterable[str]] = ..., key_id: _Optional[str] = ..., limits: _Optional[_Mapping[str, float]] = ..., lease_seconds: _Optional[float] = ..., draining: bool = ..., workers: _Optional[int] = ..., used_slots: _Optional[int] = ..., free_slots: _Optional[int] = ..., steps: _Optional[int] = ..., direct: _Optional[_Union[_direct_pb2.DirectAccess, _Mapping]] = ..., own_slots: _Optional[int] = ...) -> None: ...

class ListEnvironmentsRequest(_message.Message):
    __slots__ = ("filter",)
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: str
    def __init__(self, filter: _Optional[str] = ...) -> None: ...

class ListEnvironmentsResponse(_message.Message):
    __slots__ = ("environments",)
    class Entry(_message.Message):
        __slots__ = ("id", "kinds")
        ID_FIELD_NUMBER: _ClassVar[int]
        KINDS_FIELD_NUMBER: _ClassVar[int]
        id: str
        kinds: _containers.RepeatedScalarFieldContainer[_environments_pb2.Kind]
        def __init__(self, id: _Optional[str] = ..., kinds: _Optional[_Iterable[_Union[_environments_pb2.Kind, str]]] = ...) -> None: ...
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    environments: _containers.RepeatedCompositeFieldContainer[ListEnvironmentsResponse.Entry]
    def __init__(self, environments: _Optional[_Iterable[_Union[ListEnvironmentsResponse.Entry, _Mapping]]] = ...) -> None: ...

class DescribeEnvironmentRequest(_message.Message):
    __slots__ = ("spec", "plain_numbers", "reset")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    PLAIN_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    spec: _environments_pb2.EnvironmentSpec
    plain_numbers: bool
    reset: bool
    def __init__(self, spec: _Optional[_Union[_environments_pb2.EnvironmentSpec, _Mapping]] = ..., plain_numbers: bool = ..., reset: bool = ...) -> None: ...

class DescribeEnvironmentResponse(_message.Message):
    __slots__ = ("description",)
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    description: _environments_pb2.Description
    def __init__(self, description: _Optional[_Union[_environments_pb2.Description, _Mapping]] = ...) -> None: ...

class CreatePoolRequest(_message.Message):
    __slots__ = ("spec", "num_slots", "key", "encoding", "autoreset", "slot_arguments", "first_slot", "shard_sizes", "process_per_slot", "no_recovery", "truncate_lost", "lost", "snapshot_method", "global_seed", "thread_per_slot", "wait_seconds", "checkpoints_in_replies", "failure_records")
    class SlotArguments(_message.Message):
        __slots__ = ("arguments",)
        class ArgumentsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: _values_pb2.Value
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
        ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        arguments: _containers.MessageMap[str, _values_pb2.Value]
        def __init__(self, arguments: _Optional[_Mapping[str, _values_pb2.Value]] = ...) -> None: ...
    SPEC_FIELD_NUMBER: _ClassVar[int]
    NUM_SLOTS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    AUTORESET_FIELD_NUMBER: _ClassVar[int]
    SLOT_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    FIRST_SLOT_FIELD_NUMBER: _ClassVar[int]
    SHARD_SIZES_FIELD_NUMBER: _ClassVar[int]
    PROCESS_PER_SLOT_FIELD_NUMBER: _ClassVar[int]
    NO_RECOVERY_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_LOST_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_METHOD_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_SEED_FIELD_NUMBER: _ClassVar[int]
    THREAD_PER_SLOT_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_IN_REPLIES_FIELD_NUMBER: _ClassVar[int]
    FAILURE_RECORDS_FIELD_NUMBER: _ClassVar[int]
    spec: _environments_pb2.EnvironmentSpec
    num_slots: int
    key: str
    encoding: Encoding
    autoreset: _environments_pb2.Autoreset
    slot_arguments: _containers.RepeatedCompositeFieldContainer[CreatePoolRequest.SlotArguments]
    first_slot: int
    shard_sizes: _containers.RepeatedScalarFieldContainer[int]
    process_per_slot: bool
    no_recovery: bool
    truncate_lost: bool
    lost: bool
    snapshot_method: str
    global_seed: int
    thread_per_slot: bool
    wait_seconds: float
    checkpoints_in_replies: bool
    failure_records: bool
    def __init__(self, spec: _Optional[_Union[_environments_pb2.EnvironmentSpec, _Mapping]] = ..., num_slots: _Optional[int] = ..., key: _Optional[str] = ..., encoding: _Optional[_Union[Encoding, _Mapping]] = ..., autoreset: _Optional[_Union[_environments_pb2.Autoreset, str]] = ..., slot_arguments: _Optional[_Iterable[_Union[CreatePoolRequest.SlotArguments, _Mapping]]] = ..., first_slot: _Optional[int] = ..., shard_sizes: _Optional[_Iterable[int]] = ..., process_per_slot: bool = ..., no_recovery: bool = ..., truncate_lost: bool = ..., lost: bool = ..., snapshot_method: _Optional[str] = ..., global_seed: _Optional[int] = ..., thread_per_slot: bool = ..., wait_seconds: _Optional[float] = ..., checkpoints_in_replies: bool = ..., failure_records: bool = ...) -> None: ...

class CreatePoolResponse(_message.Message):
    __slots__ = ("pool",)
    POOL_FIELD_NUMBER: _ClassVar[int]
    pool: Pool
    def __init__(self, pool: _Optional[_Union[Pool, _Mapping]] = ...) -> None: ...

class GetPoolRequest(_message.Message):
    __slots__ = ("pool_id",)
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    def __init__(self, pool_id: _Optional[str] = ...) -> None: ...

class GetPoolResponse(_message.Message):
    __slots__ = ("pool",)
    POOL_FIELD_NUMBER: _ClassVar[int]
    pool: Pool
    def __init__(self, pool: _Optional[_Union[Pool, _Mapping]] = ...) -> None: ...

class ListPoolsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListPoolsResponse(_message.Message):
    __slots__ = ("pools", "workers")
    class Entry(_message.Message):
        __slots__ = ("label", "environment_id", "num_slots", "steps", "idle_seconds", "direct", "episodes", "errors", "first_slot")
        LABEL_FIELD_NUMBER: _ClassVar[int]
        ENVIRONMENT_ID_FIELD_NUMBER: _ClassVar[int]
        NUM_SLOTS_FIELD_NUMBER: _ClassVar[int]
        STEPS_FIELD_NUMBER: _ClassVar[int]
        IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        DIRECT_FIELD_NUMBER: _ClassVar[int]
        EPISODES_FIELD_NUMBER: _ClassVar[int]
        ERRORS_FIELD_NUMBER: _ClassVar[int]
        FIRST_SLOT_FIELD_NUMBER: _ClassVar[int]
        label: str
        environment_id: str
        num_slots: int
        steps: int
        idle_seconds: float
        direct: bool
        episodes: _monitoring_pb2.EpisodeTotals
        errors: int
        first_slot: int
        def __init__(self, label: _Optional[str] = ..., environment_id: _Optional[str] = ..., num_slots: _Optional[int] = ..., steps: _Optional[int] = ..., idle_seconds: _Optional[float] = ..., direct: bool = ..., episodes: _Optional[_Union[_monitoring_pb2.EpisodeTotals, _Mapping]] = ..., errors: _Optional[int] = ..., first_slot: _Optional[int] = ...) -> None: ...
    POOLS_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    pools: _containers.RepeatedCompositeFieldContainer[ListPoolsResponse.Entry]
    workers: _containers.RepeatedCompositeFieldContainer[_monitoring_pb2.WorkerStatus]
    def __init__(self, pools: _Optional[_Iterable[_Union[ListPoolsResponse.Entry, _Mapping]]] = ..., workers: _Optional[_Iterable[_Union[_monitoring_pb2.WorkerStatus, _Mapping]]] = ...) -> None: ...

class ClosePoolRequest(_message.Message):
    __slots__ = ("pool_id", "order")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ...) -> None: ...

class ClosePoolResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots", "seed", "seeds", "options", "report_all", "slot_options", "voucher")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REPORT_ALL_FIELD_NUMBER: _ClassVar[int]
    SLOT_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    VOUCHER_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    seed: int
    seeds: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    options: _values_pb2.Value
    report_all: bool
    slot_options: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    voucher: _snapshots_pb2.Opaque
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ..., seed: _Optional[int] = ..., seeds: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., options: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., report_all: bool = ..., slot_options: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., voucher: _Optional[_Union[_snapshots_pb2.Opaque, _Mapping]] = ...) -> None: ...

class ResetResponse(_message.Message):
    __slots__ = ("results", "voucher")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    VOUCHER_FIELD_NUMBER: _ClassVar[int]
    results: _environments_pb2.Results
    voucher: _snapshots_pb2.Opaque
    def __init__(self, results: _Optional[_Union[_environments_pb2.Results, _Mapping]] = ..., voucher: _Optional[_Union[_snapshots_pb2.Opaque, _Mapping]] = ...) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots", "actions", "agent_actions", "slot_actions", "restore_first", "snapshot_after", "packed_results", "own_rows")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    AGENT_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    SLOT_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIRST_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_AFTER_FIELD_NUMBER: _ClassVar[int]
    PACKED_RESULTS_FIELD_NUMBER: _ClassVar[int]
    OWN_ROWS_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    actions: _values_pb2.Value
    agent_actions: _containers.RepeatedCompositeFieldContainer[_environments_pb2.AgentAction]
    slot_actions: _containers.RepeatedCompositeFieldContainer[_environments_pb2.SlotAction]
    restore_first: _containers.RepeatedCompositeFieldContainer[_snapshots_pb2.SnapshotSource]
    snapshot_after: bool
    packed_results: bool
    own_rows: bool
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ..., actions: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., agent_actions: _Optional[_Iterable[_Union[_environments_pb2.AgentAction, _Mapping]]] = ..., slot_actions: _Optional[_Iterable[_Union[_environments_pb2.SlotAction, _Mapping]]] = ..., restore_first: _Optional[_Iterable[_Union[_snapshots_pb2.SnapshotSource, _Mapping]]] = ..., snapshot_after: bool = ..., packed_results: bool = ..., own_rows: bool = ...) -> None: ...

class StepResponse(_message.Message):
    __slots__ = ("results", "snapshot_id", "digests")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    results: _environments_pb2.Results
    snapshot_id: str
    digests: bytes
    def __init__(self, results: _Optional[_Union[_environments_pb2.Results, _Mapping]] = ..., snapshot_id: _Optional[str] = ..., digests: _Optional[bytes] = ...) -> None: ...

class ObserveRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ...) -> None: ...

class ObserveResponse(_message.Message):
    __slots__ = ("results", "finished_slots")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_SLOTS_FIELD_NUMBER: _ClassVar[int]
    results: _environments_pb2.Results
    finished_slots: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, results: _Optional[_Union[_environments_pb2.Results, _Mapping]] = ..., finished_slots: _Optional[_Iterable[int]] = ...) -> None: ...

class RenderRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ...) -> None: ...

class RenderResponse(_message.Message):
    __slots__ = ("frames",)
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    frames: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    def __init__(self, frames: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ...) -> None: ...

class CallRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots", "name", "mode", "arguments", "keywords", "space_path")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODE_UNSPECIFIED: _ClassVar[CallRequest.Mode]
        MODE_GET: _ClassVar[CallRequest.Mode]
        MODE_SET: _ClassVar[CallRequest.Mode]
    MODE_UNSPECIFIED: CallRequest.Mode
    MODE_GET: CallRequest.Mode
    MODE_SET: CallRequest.Mode
    class KeywordsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _values_pb2.Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    KEYWORDS_FIELD_NUMBER: _ClassVar[int]
    SPACE_PATH_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    name: str
    mode: CallRequest.Mode
    arguments: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    keywords: _containers.MessageMap[str, _values_pb2.Value]
    space_path: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ..., name: _Optional[str] = ..., mode: _Optional[_Union[CallRequest.Mode, str]] = ..., arguments: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., keywords: _Optional[_Mapping[str, _values_pb2.Value]] = ..., space_path: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ...) -> None: ...

class CallResponse(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    def __init__(self, values: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ...) -> None: ...

class TakeSnapshotRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots", "inline_bytes", "include_failed", "purpose", "verify")
    class Purpose(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PURPOSE_UNSPECIFIED: _ClassVar[TakeSnapshotRequest.Purpose]
        PURPOSE_CHECKPOINT: _ClassVar[TakeSnapshotRequest.Purpose]
        PURPOSE_MOVE: _ClassVar[TakeSnapshotRequest.Purpose]
        PURPOSE_SALVAGE: _ClassVar[TakeSnapshotRequest.Purpose]
    PURPOSE_UNSPECIFIED: TakeSnapshotRequest.Purpose
    PURPOSE_CHECKPOINT: TakeSnapshotRequest.Purpose
    PURPOSE_MOVE: TakeSnapshotRequest.Purpose
    PURPOSE_SALVAGE: TakeSnapshotRequest.Purpose
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    INLINE_BYTES_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_FAILED_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    inline_bytes: int
    include_failed: bool
    purpose: TakeSnapshotRequest.Purpose
    verify: bool
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ..., inline_bytes: _Optional[int] = ..., include_failed: bool = ..., purpose: _Optional[_Union[TakeSnapshotRequest.Purpose, str]] = ..., verify: bool = ...) -> None: ...

class TakeSnapshotResponse(_message.Message):
    __slots__ = ("snapshot_id", "file", "digests")
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    snapshot_id: str
    file: bytes
    digests: bytes
    def __init__(self, snapshot_id: _Optional[str] = ..., file: _Optional[bytes] = ..., digests: _Optional[bytes] = ...) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots", "sources", "seed", "seeds", "report_all")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    REPORT_ALL_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    sources: _containers.RepeatedCompositeFieldContainer[_snapshots_pb2.SnapshotSource]
    seed: int
    seeds: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    report_all: bool
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ..., sources: _Optional[_Iterable[_Union[_snapshots_pb2.SnapshotSource, _Mapping]]] = ..., seed: _Optional[int] = ..., seeds: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., report_all: bool = ...) -> None: ...

class RestoreResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _environments_pb2.Results
    def __init__(self, results: _Optional[_Union[_environments_pb2.Results, _Mapping]] = ...) -> None: ...

class ForkRequest(_message.Message):
    __slots__ = ("pool_id", "order", "slots")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    slots: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., slots: _Optional[_Iterable[int]] = ...) -> None: ...

class ForkResponse(_message.Message):
    __slots__ = ("pool",)
    POOL_FIELD_NUMBER: _ClassVar[int]
    pool: Pool
    def __init__(self, pool: _Optional[_Union[Pool, _Mapping]] = ...) -> None: ...

class RolloutRequest(_message.Message):
    __slots__ = ("pool_id", "order", "sources", "actions", "count", "max_steps", "policy_seed", "seeds", "observations", "infos", "end_states")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    POLICY_SEED_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    END_STATES_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    sources: _containers.RepeatedCompositeFieldContainer[_snapshots_pb2.SnapshotSource]
    actions: _values_pb2.Value
    count: int
    max_steps: int
    policy_seed: int
    seeds: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    observations: bool
    infos: bool
    end_states: bool
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., sources: _Optional[_Iterable[_Union[_snapshots_pb2.SnapshotSource, _Mapping]]] = ..., actions: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., count: _Optional[int] = ..., max_steps: _Optional[int] = ..., policy_seed: _Optional[int] = ..., seeds: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., observations: bool = ..., infos: bool = ..., end_states: bool = ...) -> None: ...

class RolloutResponse(_message.Message):
    __slots__ = ("rewards", "terminated", "truncated", "lengths", "agents", "observations", "infos", "snapshot_id", "actions", "digests")
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    rewards: _values_pb2.Tensor
    terminated: _values_pb2.Tensor
    truncated: _values_pb2.Tensor
    lengths: _values_pb2.Tensor
    agents: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    observations: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    infos: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    snapshot_id: str
    actions: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    digests: bytes
    def __init__(self, rewards: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., terminated: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., truncated: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., lengths: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., agents: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., observations: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., infos: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., snapshot_id: _Optional[str] = ..., actions: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., digests: _Optional[bytes] = ...) -> None: ...

class ExportSnapshotRequest(_message.Message):
    __slots__ = ("snapshot_id", "offset", "without_contents", "content_names", "sources")
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_CONTENTS_FIELD_NUMBER: _ClassVar[int]
    CONTENT_NAMES_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    snapshot_id: str
    offset: int
    without_contents: bool
    content_names: bytes
    sources: _containers.RepeatedCompositeFieldContainer[_snapshots_pb2.SnapshotSource]
    def __init__(self, snapshot_id: _Optional[str] = ..., offset: _Optional[int] = ..., without_contents: bool = ..., content_names: _Optional[bytes] = ..., sources: _Optional[_Iterable[_Union[_snapshots_pb2.SnapshotSource, _Mapping]]] = ...) -> None: ...

class ExportSnapshotResponse(_message.Message):
    __slots__ = ("chunk", "size", "slots", "contents", "sources")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    size: int
    slots: _containers.RepeatedScalarFieldContainer[int]
    contents: _containers.RepeatedScalarFieldContainer[bytes]
    sources: int
    def __init__(self, chunk: _Optional[bytes] = ..., size: _Optional[int] = ..., slots: _Optional[_Iterable[int]] = ..., contents: _Optional[_Iterable[bytes]] = ..., sources: _Optional[int] = ...) -> None: ...

class ImportSnapshotRequest(_message.Message):
    __slots__ = ("pool_id", "snapshot_id", "size", "offset", "chunk", "evictable")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    EVICTABLE_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    snapshot_id: str
    size: int
    offset: int
    chunk: bytes
    evictable: bool
    def __init__(self, pool_id: _Optional[str] = ..., snapshot_id: _Optional[str] = ..., size: _Optional[int] = ..., offset: _Optional[int] = ..., chunk: _Optional[bytes] = ..., evictable: bool = ...) -> None: ...

class ImportSnapshotResponse(_message.Message):
    __slots__ = ("complete",)
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    complete: bool
    def __init__(self, complete: bool = ...) -> None: ...

class DeleteSnapshotsRequest(_message.Message):
    __slots__ = ("snapshot_ids",)
    SNAPSHOT_IDS_FIELD_NUMBER: _ClassVar[int]
    snapshot_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, snapshot_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteSnapshotsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSeatRequest(_message.Message):
    __slots__ = ("pool_id", "order", "agents", "timeout_seconds")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    order: Order
    agents: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    timeout_seconds: float
    def __init__(self, pool_id: _Optional[str] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., agents: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class OpenSeatResponse(_message.Message):
    __slots__ = ("seat",)
    SEAT_FIELD_NUMBER: _ClassVar[int]
    seat: Pool
    def __init__(self, seat: _Optional[_Union[Pool, _Mapping]] = ...) -> None: ...

class TakeOverRequest(_message.Message):
    __slots__ = ("pool_id", "key")
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    key: str
    def __init__(self, pool_id: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class TakeOverResponse(_message.Message):
    __slots__ = ("pool",)
    POOL_FIELD_NUMBER: _ClassVar[int]
    pool: Pool
    def __init__(self, pool: _Optional[_Union[Pool, _Mapping]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("pool_id",)
    POOL_ID_FIELD_NUMBER: _ClassVar[int]
    pool_id: str
    def __init__(self, pool_id: _Optional[str] = ...) -> None: ...

class HeartbeatResponse(_message.Message):
    __slots__ = ("draining",)
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    draining: bool
    def __init__(self, draining: bool = ...) -> None: ...

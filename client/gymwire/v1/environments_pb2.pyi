from gymwire.v1 import values_pb2 as _values_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_SINGLE_AGENT: _ClassVar[Kind]
    KIND_PARALLEL: _ClassVar[Kind]
    KIND_TURN_BASED: _ClassVar[Kind]

class Autoreset(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    AUTORESET_UNSPECIFIED: _ClassVar[Autoreset]
    AUTORESET_NEXT_STEP: _ClassVar[Autoreset]
    AUTORESET_SAME_STEP: _ClassVar[Autoreset]
    AUTORESET_DISABLED: _ClassVar[Autoreset]
    AUTORESET_NONE: _ClassVar[Autoreset]

class SnapshotMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SNAPSHOT_METHOD_UNSPECIFIED: _ClassVar[SnapshotMethod]
    SNAPSHOT_METHOD_CLONE_STATE: _ClassVar[SnapshotMethod]
    SNAPSHOT_METHOD_ADAPTER: _ClassVar[SnapshotMethod]
    SNAPSHOT_METHOD_COPY: _ClassVar[SnapshotMethod]
    SNAPSHOT_METHOD_REPLAY: _ClassVar[SnapshotMethod]
    SNAPSHOT_METHOD_NONE: _ClassVar[SnapshotMethod]
KIND_UNSPECIFIED: Kind
KIND_SINGLE_AGENT: Kind
KIND_PARALLEL: Kind
KIND_TURN_BASED: Kind
AUTORESET_UNSPECIFIED: Autoreset
AUTORESET_NEXT_STEP: Autoreset
AUTORESET_SAME_STEP: Autoreset
AUTORESET_DISABLED: Autoreset
AUTORESET_NONE: Autoreset
SNAPSHOT_METHOD_UNSPECIFIED: SnapshotMethod
SNAPSHOT_METHOD_CLONE_STATE: SnapshotMethod
SNAPSHOT_METHOD_ADAPTER: SnapshotMethod
SNAPSHOT_METHOD_COPY: SnapshotMethod
SNAPSHOT_METHOD_REPLAY: SnapshotMethod
SNAPSHOT_METHOD_NONE: SnapshotMethod

class EnvironmentSpec(_message.Message):
    __slots__ = ("id", "kind", "arguments", "wrappers", "native_vector", "rebuild_on_reset")
    class Wrapper(_message.Message):
        __slots__ = ("name", "arguments")
        class ArgumentsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: _values_pb2.Value
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        name: str
        arguments: _containers.MessageMap[str, _values_pb2.Value]
        def __init__(self, name: _Optional[str] = ..., arguments: _Optional[_Mapping[str, _values_pb2.Value]] = ...) -> None: ...
    class ArgumentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _values_pb2.Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    WRAPPERS_FIELD_NUMBER: _ClassVar[int]
    NATIVE_VECTOR_FIELD_NUMBER: _ClassVar[int]
    REBUILD_ON_RESET_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: Kind
    arguments: _containers.MessageMap[str, _values_pb2.Value]
    wrappers: _containers.RepeatedCompositeFieldContainer[EnvironmentSpec.Wrapper]
    native_vector: bool
    rebuild_on_reset: bool
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[_Union[Kind, str]] = ..., arguments: _Optional[_Mapping[str, _values_pb2.Value]] = ..., wrappers: _Optional[_Iterable[_Union[EnvironmentSpec.Wrapper, _Mapping]]] = ..., native_vector: bool = ..., rebuild_on_reset: bool = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("id", "kind", "observation_space", "action_space", "agents", "open_roster", "state_space", "metadata", "render_mode", "registration", "snapshot_method", "snapshot_reason", "versions", "delivery", "indivisible", "snapshot_basis", "snapshot_notes", "concurrent", "has_directories")
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    OPEN_ROSTER_FIELD_NUMBER: _ClassVar[int]
    STATE_SPACE_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    RENDER_MODE_FIELD_NUMBER: _ClassVar[int]
    REGISTRATION_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_METHOD_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_REASON_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_FIELD_NUMBER: _ClassVar[int]
    INDIVISIBLE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_BASIS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_NOTES_FIELD_NUMBER: _ClassVar[int]
    CONCURRENT_FIELD_NUMBER: _ClassVar[int]
    HAS_DIRECTORIES_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: Kind
    observation_space: _values_pb2.Space
    action_space: _values_pb2.Space
    agents: _containers.RepeatedCompositeFieldContainer[AgentSpec]
    open_roster: bool
    state_space: _values_pb2.Space
    metadata: _values_pb2.Value
    render_mode: str
    registration: _values_pb2.Value
    snapshot_method: SnapshotMethod
    snapshot_reason: str
    versions: _containers.ScalarMap[str, str]
    delivery: Delivery
    indivisible: bool
    snapshot_basis: str
    snapshot_notes: _containers.RepeatedScalarFieldContainer[str]
    concurrent: bool
    has_directories: bool
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[_Union[Kind, str]] = ..., observation_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., action_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., agents: _Optional[_Iterable[_Union[AgentSpec, _Mapping]]] = ..., open_roster: bool = ..., state_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., metadata: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., render_mode: _Optional[str] = ..., registration: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., snapshot_method: _Optional[_Union[SnapshotMethod, str]] = ..., snapshot_reason: _Optional[str] = ..., versions: _Optional[_Mapping[str, str]] = ..., delivery: _Optional[_Union[Delivery, _Mapping]] = ..., indivisible: bool = ..., snapshot_basis: _Optional[str] = ..., snapshot_notes: _Optional[_Iterable[str]] = ..., concurrent: bool = ..., has_directories: bool = ...) -> None: ...

class AgentSpec(_message.Message):
    __slots__ = ("agent", "observation_space", "action_space", "messages")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    agent: _values_pb2.Value
    observation_space: _values_pb2.Space
    action_space: _values_pb2.Space
    messages: MessageLayout
    def __init__(self, agent: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., observation_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., action_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., messages: _Optional[_Union[MessageLayout, _Mapping]] = ...) -> None: ...

class MessageLayout(_message.Message):
    __slots__ = ("task_sizes", "vocabulary_sizes", "received_size")
    TASK_SIZES_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_SIZES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_SIZE_FIELD_NUMBER: _ClassVar[int]
    task_sizes: _containers.RepeatedScalarFieldContainer[int]
    vocabulary_sizes: _containers.RepeatedScalarFieldContainer[int]
    received_size: int
    def __init__(self, task_sizes: _Optional[_Iterable[int]] = ..., vocabulary_sizes: _Optional[_Iterable[int]] = ..., received_size: _Optional[int] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("broadcast", "targets")
    BROADCAST_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    broadcast: bool
    targets: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    def __init__(self, broadcast: bool = ..., targets: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ...) -> None: ...

class AgentAction(_message.Message):
    __slots__ = ("agent", "action")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    agent: _values_pb2.Value
    action: _values_pb2.Value
    def __init__(self, agent: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., action: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...

class SlotAction(_message.Message):
    __slots__ = ("action", "agents")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    action: _values_pb2.Value
    agents: _containers.RepeatedCompositeFieldContainer[AgentAction]
    def __init__(self, action: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., agents: _Optional[_Iterable[_Union[AgentAction, _Mapping]]] = ...) -> None: ...

class Results(_message.Message):
    __slots__ = ("batches", "slots", "spaces")
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SPACES_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[Batch]
    slots: _containers.RepeatedCompositeFieldContainer[SlotResult]
    spaces: _containers.RepeatedCompositeFieldContainer[SlotSpaces]
    def __init__(self, batches: _Optional[_Iterable[_Union[Batch, _Mapping]]] = ..., slots: _Optional[_Iterable[_Union[SlotResult, _Mapping]]] = ..., spaces: _Optional[_Iterable[_Union[SlotSpaces, _Mapping]]] = ...) -> None: ...

class SlotSpaces(_message.Message):
    __slots__ = ("slot", "observation_space", "action_space", "agents")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    observation_space: _values_pb2.Space
    action_space: _values_pb2.Space
    agents: _containers.RepeatedCompositeFieldContainer[AgentSpec]
    def __init__(self, slot: _Optional[int] = ..., observation_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., action_space: _Optional[_Union[_values_pb2.Space, _Mapping]] = ..., agents: _Optional[_Iterable[_Union[AgentSpec, _Mapping]]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("count", "first_slot", "slots", "columns", "agents", "turns")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_SLOT_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    count: int
    first_slot: int
    slots: _containers.RepeatedScalarFieldContainer[int]
    columns: Columns
    agents: _containers.RepeatedCompositeFieldContainer[AgentColumns]
    turns: _values_pb2.Tensor
    def __init__(self, count: _Optional[int] = ..., first_slot: _Optional[int] = ..., slots: _Optional[_Iterable[int]] = ..., columns: _Optional[_Union[Columns, _Mapping]] = ..., agents: _Optional[_Iterable[_Union[AgentColumns, _Mapping]]] = ..., turns: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Columns(_message.Message):
    __slots__ = ("observations", "rewards", "terminated", "truncated", "infos", "native_infos", "packed")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    NATIVE_INFOS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    observations: _values_pb2.Value
    rewards: _values_pb2.Tensor
    terminated: _values_pb2.Tensor
    truncated: _values_pb2.Tensor
    infos: _containers.RepeatedCompositeFieldContainer[InfoColumn]
    native_infos: _values_pb2.Value
    packed: Packed
    def __init__(self, observations: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., rewards: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., terminated: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., truncated: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., infos: _Optional[_Iterable[_Union[InfoColumn, _Mapping]]] = ..., native_infos: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., packed: _Optional[_Union[Packed, _Mapping]] = ...) -> None: ...

class Packed(_message.Message):
    __slots__ = ("layout", "data")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    layout: bytes
    data: bytes
    def __init__(self, layout: _Optional[bytes] = ..., data: _Optional[bytes] = ...) -> None: ...

class AgentColumns(_message.Message):
    __slots__ = ("agent", "columns", "alive")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ALIVE_FIELD_NUMBER: _ClassVar[int]
    agent: _values_pb2.Value
    columns: Columns
    alive: _values_pb2.Tensor
    def __init__(self, agent: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., columns: _Optional[_Union[Columns, _Mapping]] = ..., alive: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ...) -> None: ...

class InfoColumn(_message.Message):
    __slots__ = ("key", "rows", "tensor", "items", "nested", "plain_scalars")
    class Nested(_message.Message):
        __slots__ = ("columns",)
        COLUMNS_FIELD_NUMBER: _ClassVar[int]
        columns: _containers.RepeatedCompositeFieldContainer[InfoColumn]
        def __init__(self, columns: _Optional[_Iterable[_Union[InfoColumn, _Mapping]]] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    NESTED_FIELD_NUMBER: _ClassVar[int]
    PLAIN_SCALARS_FIELD_NUMBER: _ClassVar[int]
    key: _values_pb2.Value
    rows: _containers.RepeatedScalarFieldContainer[int]
    tensor: _values_pb2.Tensor
    items: _values_pb2.Values
    nested: InfoColumn.Nested
    plain_scalars: bool
    def __init__(self, key: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., rows: _Optional[_Iterable[int]] = ..., tensor: _Optional[_Union[_values_pb2.Tensor, _Mapping]] = ..., items: _Optional[_Union[_values_pb2.Values, _Mapping]] = ..., nested: _Optional[_Union[InfoColumn.Nested, _Mapping]] = ..., plain_scalars: bool = ...) -> None: ...

class SlotResult(_message.Message):
    __slots__ = ("slot", "timestep", "game", "packed")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TIMESTEP_FIELD_NUMBER: _ClassVar[int]
    GAME_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    slot: int
    timestep: Timestep
    game: Game
    packed: Packed
    def __init__(self, slot: _Optional[int] = ..., timestep: _Optional[_Union[Timestep, _Mapping]] = ..., game: _Optional[_Union[Game, _Mapping]] = ..., packed: _Optional[_Union[Packed, _Mapping]] = ...) -> None: ...

class Timestep(_message.Message):
    __slots__ = ("observation", "reward", "terminated", "truncated", "info", "typed_reward", "typed_terminated", "typed_truncated")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    TYPED_REWARD_FIELD_NUMBER: _ClassVar[int]
    TYPED_TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TYPED_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    observation: _values_pb2.Value
    reward: float
    terminated: bool
    truncated: bool
    info: _values_pb2.Value
    typed_reward: _values_pb2.Value
    typed_terminated: _values_pb2.Value
    typed_truncated: _values_pb2.Value
    def __init__(self, observation: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., reward: _Optional[float] = ..., terminated: bool = ..., truncated: bool = ..., info: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., typed_reward: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., typed_terminated: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., typed_truncated: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...

class Game(_message.Message):
    __slots__ = ("agents", "live", "turn", "newcomers")
    class Agent(_message.Message):
        __slots__ = ("agent", "timestep", "cumulative_reward", "typed_cumulative_reward")
        AGENT_FIELD_NUMBER: _ClassVar[int]
        TIMESTEP_FIELD_NUMBER: _ClassVar[int]
        CUMULATIVE_REWARD_FIELD_NUMBER: _ClassVar[int]
        TYPED_CUMULATIVE_REWARD_FIELD_NUMBER: _ClassVar[int]
        agent: _values_pb2.Value
        timestep: Timestep
        cumulative_reward: float
        typed_cumulative_reward: _values_pb2.Value
        def __init__(self, agent: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., timestep: _Optional[_Union[Timestep, _Mapping]] = ..., cumulative_reward: _Optional[float] = ..., typed_cumulative_reward: _Optional[_Union[_values_pb2.Value, _Mapping]] = ...) -> None: ...
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    NEWCOMERS_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedCompositeFieldContainer[Game.Agent]
    live: _containers.RepeatedCompositeFieldContainer[_values_pb2.Value]
    turn: _values_pb2.Value
    newcomers: _containers.RepeatedCompositeFieldContainer[AgentSpec]
    def __init__(self, agents: _Optional[_Iterable[_Union[Game.Agent, _Mapping]]] = ..., live: _Optional[_Iterable[_Union[_values_pb2.Value, _Mapping]]] = ..., turn: _Optional[_Union[_values_pb2.Value, _Mapping]] = ..., newcomers: _Optional[_Iterable[_Union[AgentSpec, _Mapping]]] = ...) -> None: ...

from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Dtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DTYPE_UNSPECIFIED: _ClassVar[Dtype]
    DTYPE_BOOL: _ClassVar[Dtype]
    DTYPE_INT8: _ClassVar[Dtype]
    DTYPE_INT16: _ClassVar[Dtype]
    DTYPE_INT32: _ClassVar[Dtype]
    DTYPE_INT64: _ClassVar[Dtype]
    DTYPE_UINT8: _ClassVar[Dtype]
    DTYPE_UINT16: _ClassVar[Dtype]
    DTYPE_UINT32: _ClassVar[Dtype]
    DTYPE_UINT64: _ClassVar[Dtype]
    DTYPE_FLOAT16: _ClassVar[Dtype]
    DTYPE_FLOAT32: _ClassVar[Dtype]
    DTYPE_FLOAT64: _ClassVar[Dtype]
    DTYPE_COMPLEX64: _ClassVar[Dtype]
    DTYPE_COMPLEX128: _ClassVar[Dtype]
    DTYPE_LONG_DOUBLE: _ClassVar[Dtype]
    DTYPE_COMPLEX_LONG_DOUBLE: _ClassVar[Dtype]
DTYPE_UNSPECIFIED: Dtype
DTYPE_BOOL: Dtype
DTYPE_INT8: Dtype
DTYPE_INT16: Dtype
DTYPE_INT32: Dtype
DTYPE_INT64: Dtype
DTYPE_UINT8: Dtype
DTYPE_UINT16: Dtype
DTYPE_UINT32: Dtype
DTYPE_UINT64: Dtype
DTYPE_FLOAT16: Dtype
DTYPE_FLOAT32: Dtype
DTYPE_FLOAT64: Dtype
DTYPE_COMPLEX64: Dtype
DTYPE_COMPLEX128: Dtype
DTYPE_LONG_DOUBLE: Dtype
DTYPE_COMPLEX_LONG_DOUBLE: Dtype

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "zstd", "numbers", "narrow")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ZSTD_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    NARROW_FIELD_NUMBER: _ClassVar[int]
    dtype: Dtype
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    zstd: bytes
    numbers: _containers.RepeatedScalarFieldContainer[float]
    narrow: bytes
    def __init__(self, dtype: _Optional[_Union[Dtype, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., zstd: _Optional[bytes] = ..., numbers: _Optional[_Iterable[float]] = ..., narrow: _Optional[bytes] = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("bool_value", "int_value", "big_int", "float_value", "text", "bytes_value", "scalar", "tensor", "list", "tuple", "dict", "graph", "array", "space", "generator", "untransferable")
    BOOL_VALUE_FIELD_NUMBER: _ClassVar[int]
    INT_VALUE_FIELD_NUMBER: _ClassVar[int]
    BIG_INT_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VALUE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    BYTES_VALUE_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    DICT_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_FIELD_NUMBER: _ClassVar[int]
    UNTRANSFERABLE_FIELD_NUMBER: _ClassVar[int]
    bool_value: bool
    int_value: int
    big_int: bytes
    float_value: float
    text: str
    bytes_value: bytes
    scalar: Tensor
    tensor: Tensor
    list: Values
    tuple: Values
    dict: Dict
    graph: Values
    array: ValueArray
    space: Space
    generator: Dict
    untransferable: str
    def __init__(self, bool_value: bool = ..., int_value: _Optional[int] = ..., big_int: _Optional[bytes] = ..., float_value: _Optional[float] = ..., text: _Optional[str] = ..., bytes_value: _Optional[bytes] = ..., scalar: _Optional[_Union[Tensor, _Mapping]] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., list: _Optional[_Union[Values, _Mapping]] = ..., tuple: _Optional[_Union[Values, _Mapping]] = ..., dict: _Optional[_Union[Dict, _Mapping]] = ..., graph: _Optional[_Union[Values, _Mapping]] = ..., array: _Optional[_Union[ValueArray, _Mapping]] = ..., space: _Optional[_Union[Space, _Mapping]] = ..., generator: _Optional[_Union[Dict, _Mapping]] = ..., untransferable: _Optional[str] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, items: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Dict(_message.Message):
    __slots__ = ("entries",)
    class Entry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: Value
        value: Value
        def __init__(self, key: _Optional[_Union[Value, _Mapping]] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Dict.Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[Dict.Entry, _Mapping]]] = ...) -> None: ...

class ValueArray(_message.Message):
    __slots__ = ("shape", "items", "text_width")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    TEXT_WIDTH_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    items: _containers.RepeatedCompositeFieldContainer[Value]
    text_width: int
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., items: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., text_width: _Optional[int] = ...) -> None: ...

class Space(_message.Message):
    __slots__ = ("box", "discrete", "multi_discrete", "multi_binary", "text", "dict", "tuple", "sequence", "graph", "one_of", "custom", "json")
    class Box(_message.Message):
        __slots__ = ("shape", "low", "high", "unbounded_below", "unbounded_above")
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        LOW_FIELD_NUMBER: _ClassVar[int]
        HIGH_FIELD_NUMBER: _ClassVar[int]
        UNBOUNDED_BELOW_FIELD_NUMBER: _ClassVar[int]
        UNBOUNDED_ABOVE_FIELD_NUMBER: _ClassVar[int]
        shape: _containers.RepeatedScalarFieldContainer[int]
        low: Tensor
        high: Tensor
        unbounded_below: Tensor
        unbounded_above: Tensor
        def __init__(self, shape: _Optional[_Iterable[int]] = ..., low: _Optional[_Union[Tensor, _Mapping]] = ..., high: _Optional[_Union[Tensor, _Mapping]] = ..., unbounded_below: _Optional[_Union[Tensor, _Mapping]] = ..., unbounded_above: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    class Discrete(_message.Message):
        __slots__ = ("n", "start", "dtype")
        N_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        n: int
        start: int
        dtype: Dtype
        def __init__(self, n: _Optional[int] = ..., start: _Optional[int] = ..., dtype: _Optional[_Union[Dtype, str]] = ...) -> None: ...
    class MultiDiscrete(_message.Message):
        __slots__ = ("n", "start")
        N_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        n: Tensor
        start: Tensor
        def __init__(self, n: _Optional[_Union[Tensor, _Mapping]] = ..., start: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    class MultiBinary(_message.Message):
        __slots__ = ("shape", "flat")
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        FLAT_FIELD_NUMBER: _ClassVar[int]
        shape: _containers.RepeatedScalarFieldContainer[int]
        flat: bool
        def __init__(self, shape: _Optional[_Iterable[int]] = ..., flat: bool = ...) -> None: ...
    class Text(_message.Message):
        __slots__ = ("min_length", "max_length", "characters")
        MIN_LENGTH_FIELD_NUMBER: _ClassVar[int]
        MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
        CHARACTERS_FIELD_NUMBER: _ClassVar[int]
        min_length: int
        max_length: int
        characters: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, min_length: _Optional[int] = ..., max_length: _Optional[int] = ..., characters: _Optional[_Iterable[str]] = ...) -> None: ...
    class Mapping(_message.Message):
        __slots__ = ("keys", "spaces", "sort_keys")
        KEYS_FIELD_NUMBER: _ClassVar[int]
        SPACES_FIELD_NUMBER: _ClassVar[int]
        SORT_KEYS_FIELD_NUMBER: _ClassVar[int]
        keys: _containers.RepeatedCompositeFieldContainer[Value]
        spaces: _containers.RepeatedCompositeFieldContainer[Space]
        sort_keys: bool
        def __init__(self, keys: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., spaces: _Optional[_Iterable[_Union[Space, _Mapping]]] = ..., sort_keys: bool = ...) -> None: ...
    class Spaces(_message.Message):
        __slots__ = ("spaces",)
        SPACES_FIELD_NUMBER: _ClassVar[int]
        spaces: _containers.RepeatedCompositeFieldContainer[Space]
        def __init__(self, spaces: _Optional[_Iterable[_Union[Space, _Mapping]]] = ...) -> None: ...
    class Sequence(_message.Message):
        __slots__ = ("feature", "stack")
        FEATURE_FIELD_NUMBER: _ClassVar[int]
        STACK_FIELD_NUMBER: _ClassVar[int]
        feature: Space
        stack: bool
        def __init__(self, feature: _Optional[_Union[Space, _Mapping]] = ..., stack: bool = ...) -> None: ...
    class Graph(_message.Message):
        __slots__ = ("node", "edge")
        NODE_FIELD_NUMBER: _ClassVar[int]
        EDGE_FIELD_NUMBER: _ClassVar[int]
        node: Space
        edge: Space
        def __init__(self, node: _Optional[_Union[Space, _Mapping]] = ..., edge: _Optional[_Union[Space, _Mapping]] = ...) -> None: ...
    class Custom(_message.Message):
        __slots__ = ("type", "description")
        TYPE_FIELD_NUMBER: _ClassVar[int]
        DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
        type: str
        description: str
        def __init__(self, type: _Optional[str] = ..., description: _Optional[str] = ...) -> None: ...
    class Json(_message.Message):
        __slots__ = ("schema",)
        SCHEMA_FIELD_NUMBER: _ClassVar[int]
        schema: str
        def __init__(self, schema: _Optional[str] = ...) -> None: ...
    BOX_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    MULTI_DISCRETE_FIELD_NUMBER: _ClassVar[int]
    MULTI_BINARY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DICT_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    ONE_OF_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    box: Space.Box
    discrete: Space.Discrete
    multi_discrete: Space.MultiDiscrete
    multi_binary: Space.MultiBinary
    text: Space.Text
    dict: Space.Mapping
    tuple: Space.Spaces
    sequence: Space.Sequence
    graph: Space.Graph
    one_of: Space.Spaces
    custom: Space.Custom
    json: Space.Json
    def __init__(self, box: _Optional[_Union[Space.Box, _Mapping]] = ..., discrete: _Optional[_Union[Space.Discrete, _Mapping]] = ..., multi_discrete: _Optional[_Union[Space.MultiDiscrete, _Mapping]] = ..., multi_binary: _Optional[_Union[Space.MultiBinary, _Mapping]] = ..., text: _Optional[_Union[Space.Text, _Mapping]] = ..., dict: _Optional[_Union[Space.Mapping, _Mapping]] = ..., tuple: _Optional[_Union[Space.Spaces, _Mapping]] = ..., sequence: _Optional[_Union[Space.Sequence, _Mapping]] = ..., graph: _Optional[_Union[Space.Graph, _Mapping]] = ..., one_of: _Optional[_Union[Space.Spaces, _Mapping]] = ..., custom: _Optional[_Union[Space.Custom, _Mapping]] = ..., json: _Optional[_Union[Space.Json, _Mapping]] = ...) -> None: ...

from gymwire.v1 import errors_pb2 as _errors_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DirectAccess(_message.Message):
    __slots__ = ("port", "route", "proof", "key", "tls")
    PORT_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TLS_FIELD_NUMBER: _ClassVar[int]
    port: int
    route: bytes
    proof: bytes
    key: bytes
    tls: bool
    def __init__(self, port: _Optional[int] = ..., route: _Optional[bytes] = ..., proof: _Optional[bytes] = ..., key: _Optional[bytes] = ..., tls: bool = ...) -> None: ...

class Greeting(_message.Message):
    __slots__ = ("route", "shard")
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    route: bytes
    shard: int
    def __init__(self, route: _Optional[bytes] = ..., shard: _Optional[int] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("proof", "error")
    PROOF_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    proof: bytes
    error: _errors_pb2.Error
    def __init__(self, proof: _Optional[bytes] = ..., error: _Optional[_Union[_errors_pb2.Error, _Mapping]] = ...) -> None: ...

class Credentials(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    def __init__(self, key: _Optional[bytes] = ...) -> None: ...

"""Writes and reads a state's plain data, with its large arrays and byte strings set aside as payloads."""

from __future__ import annotations

from typing import Any

import numpy as np

from gymwire.errors import InvalidRequest
from gymwire.v1 import values_pb2 as pb
from gymwire.wire.tensors import DTYPE_CODES, DTYPES, MAX_AXES, Array
from gymwire.wire.values import Decoder, Encoder
from gymwire_server.blocks import MIN_PAYLOAD_BYTES, Payloads, content_of, set_aside
from gymwire_server.worker_protocol import request_budget
from gymwire_server.worker_settings import WorkerSettings


class PayloadEncoder(Encoder):
    """
    Attributes:
        bytes_set_aside: Those that the message lacks.
    """

    def __init__(self, payloads: Payloads | None) -> None:
        # A state must come back as it was, and a record would come back as a dict.
        super().__init__(records_as_data=False)
        self._payloads = payloads
        self.bytes_set_aside = 0

    def value(self, message: pb.Value, value: Any, depth: int = 0) -> None:
        kind = type(value)
        if kind is bytes and len(value) >= MIN_PAYLOAD_BYTES:
            message.bytes_value = self._set_aside(value)
        elif kind is np.ndarray and value.nbytes >= MIN_PAYLOAD_BYTES and value.dtype in DTYPE_CODES:
            message.tensor.dtype = DTYPE_CODES[value.dtype]
            message.tensor.shape.extend(value.shape)
            message.tensor.data = self._set_aside(value.tobytes())
        else:
            super().value(message, value, depth)

    def _set_aside(self, content: bytes) -> bytes:
        written = set_aside(content, self._payloads)
        self.bytes_set_aside += len(content) - len(written)
        return written


class PayloadDecoder(Decoder):
    """A large array is a read-only view of its payload. A method copies it before an environment gets it."""

    def __init__(self, settings: WorkerSettings, payloads: Payloads) -> None:
        super().__init__(request_budget(settings), settings.max_depth)
        self._payloads = payloads

    def value(self, message: pb.Value, depth: int = 0) -> Any:
        kind = message.WhichOneof("kind")
        if kind == "bytes_value":
            return content_of(message.bytes_value, self._payloads)
        if kind == "tensor" and (payload := self._payloads.get(message.tensor.data)) is not None:
            return self._view(message.tensor, payload)
        return super().value(message, depth)

    def _view(self, tensor: pb.Tensor, payload: bytes) -> Array:
        dtype, shape = DTYPES.get(tensor.dtype), tuple(tensor.shape)
        if dtype is None or len(shape) > MAX_AXES:
            raise InvalidRequest("a tensor has an unknown dtype, or too many axes")
        assert self.budget is not None
        self.budget.charge(shape, dtype.itemsize)
        try:
            return np.frombuffer(payload, dtype).reshape(shape)
        except ValueError:
            raise InvalidRequest(
                f"a {dtype} tensor of shape {shape} cannot have {len(payload)} bytes"
            ) from None

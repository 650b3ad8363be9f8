"""The space of JSON values."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gymwire.wire.json_samples import sample_json
from gymwire.wire.json_values import JsonFault, as_json

_ANY_TEXT = '{"type": "string"}'
# These need no validator, so a worker that has only them never imports one.
_SIMPLE_SCHEMAS = ("", _ANY_TEXT)


class Json(spaces.Space[Any]):
    """JSON values, such as tool calls: all of them, or those that are valid under a JSON Schema."""

    def __init__(
        self, schema: Mapping[str, Any] | bool | None = None, seed: int | np.random.Generator | None = None
    ) -> None:
        super().__init__(seed=seed)
        self._schema_text = "" if schema is None else json.dumps(schema)
        if self._schema_text not in _SIMPLE_SCHEMAS:
            self._compiled()

    @property
    def schema(self) -> Any:
        return json.loads(self._schema_text) if self._schema_text else None

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: Any) -> bool:
        try:
            self._check(x)
        except JsonFault:
            return False
        return True

    def _check(self, value: Any) -> None:
        if type(value) is str and self._schema_text in _SIMPLE_SCHEMAS:
            return
        data = as_json(value)
        if self._schema_text:
            self._compiled().check(data)

    def _compiled(self) -> Any:
        from gymwire.wire.json_schemas import compile_schema

        return compile_schema(self._schema_text)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        return sample_json(self.schema, self.np_random)

    def to_jsonable(self, sample_n: Sequence[Any]) -> list[Any]:
        return [as_json(sample) for sample in sample_n]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Json) and self.schema == other.schema

    def __repr__(self) -> str:
        return f"Json({self.schema!r})" if self._schema_text else "Json()"

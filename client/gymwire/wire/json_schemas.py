"""Checks values against a JSON Schema. Importing this loads the validator, which is slow, so do it late."""

from __future__ import annotations

import functools
import json
from typing import Any

import referencing
import referencing.jsonschema
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable

from gymwire.wire.json_values import JsonFault

_MAX_MESSAGE_LENGTH = 300


class CompiledSchema:
    """A valid schema, ready for use. Raises `ValueError` if `schema` is not valid."""

    def __init__(self, schema: Any) -> None:
        dialect = validator_for(schema, default=Draft202012Validator)
        try:
            dialect.check_schema(schema)
        except SchemaError as error:
            fault = JsonFault(f"is not valid JSON Schema: {error.message}", error.absolute_path)
            raise ValueError(fault.sentence("the schema")) from None
        # By default the validator downloads what a $ref names. An empty registry has no way to.
        self._validator = dialect(schema, registry=referencing.Registry())

    def check(self, value: Any) -> None:
        """Raises `JsonFault` unless the JSON value `value` is valid."""
        error = best_match(self._validator.iter_errors(value))
        if error is not None:
            raise JsonFault(f"breaks the schema: {error.message[:300]}", error.absolute_path)


@functools.lru_cache(maxsize=256)
def compile_schema(text: str) -> CompiledSchema:
    return CompiledSchema(json.loads(text))

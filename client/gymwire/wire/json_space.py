"""The space of JSON values. Stored snapshots name this module and the attributes of `Json`."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector.utils import batch_differing_spaces

from gymwire.errors import InvalidRequest
from gymwire.wire.json_samples import sample_any, sample_text, sample_valid
from gymwire.wire.json_values import JsonFault, as_json

if TYPE_CHECKING:
    from gymwire.wire.json_schemas import CompiledSchema


class Json(spaces.Space[Any]):  # noqa: PLW1641 (Gymnasium's spaces have no hash either)
    """JSON values, such as tool calls: all of them, or those that are valid under a JSON Schema.

    A value is made of dicts with text keys, lists, text, finite numbers, booleans and None. Tuples, NumPy
    scalars, dataclasses and Pydantic models count as the data that they hold.

    Example:
        >>> space = Json({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
        >>> {"n": 3} in space, {"n": "three"} in space
        (True, False)

    Args:
        schema: A JSON Schema, of draft 2020-12 unless its `$schema` names another. `{"type": "string"}`
            gives free text. A `$ref` must point inside the schema.
        seed: Seeds `sample`.

    Attributes:
        schema_text: The schema as JSON text, or an empty string if there is none.

    Raises:
        TypeError: `schema` is not a dict, a bool or None.
        ValueError: `schema` is not valid.
    """

    def __init__(
        self, schema: dict[str, Any] | bool | None = None, seed: int | np.random.Generator | None = None
    ) -> None:
        super().__init__(seed=seed)
        self._set_schema(schema)
        if not self._takes_any_text:
            self._compiled()

    def _set_schema(self, schema: Any) -> None:
        if not isinstance(schema, dict | bool | None):
            raise TypeError(
                f"a schema must be a dict, such as a Pydantic model's model_json_schema(), but is {schema!r:.80}"
            )
        try:
            schema = as_json(schema)
        except JsonFault as fault:
            raise ValueError(f"the schema is not JSON {fault}") from None
        self.schema_text = "" if schema is None else json.dumps(schema)
        # These two kinds are checked here, so that a process which has no others never imports the validator.
        self._takes_anything = _rules_of(schema) == {}
        self._takes_any_text = self._takes_anything or _rules_of(schema) == {"type": "string"}

    @property
    def schema(self) -> Any:
        """A copy of the schema, or None."""
        return json.loads(self.schema_text) if self.schema_text else None

    @property
    def is_np_flattenable(self) -> bool:
        """Always False, because a JSON value has no fixed size."""
        return False

    def contains(self, x: Any) -> bool:
        """Tells whether a value is in this space.

        Args:
            x: The value.

        Returns:
            Whether it is JSON, and is valid under the schema if there is one.
        """
        return (type(x) is str and self._takes_any_text) or not self._problem(x)

    def check(self, value: Any, name: str = "the value") -> None:
        """Checks that a value is in this space, and says what is wrong if it is not.

        Args:
            value: The value.
            name: What the error calls the value.

        Raises:
            InvalidRequest: The value is not JSON, or breaks the schema. The message gives the path to the
                fault.
        """
        if type(value) is str and self._takes_any_text:
            return
        if problem := self._problem(value):
            raise InvalidRequest(f"{name} {problem}")

    def _problem(self, value: Any) -> str:
        try:
            data = as_json(value)
        except JsonFault as fault:
            return f"is not JSON {fault}"
        if self._takes_anything:
            return ""
        try:
            if not self._takes_any_text:
                self._compiled().check(data)
            elif not isinstance(data, str):
                raise JsonFault(f"{data!r:.80} is not of type 'string'")
        except JsonFault as fault:
            return f"breaks the schema {fault}"
        except ValueError as error:
            return f"cannot be checked, because {error}"
        return ""

    def _compiled(self) -> CompiledSchema:
        return _schema_compiler()(self.schema_text)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """Draws a random value.

        Args:
            mask: Must be None. It is here because Gymnasium's spaces have it.
            probability: Must be None, likewise.

        Returns:
            A small value of this space.

        Raises:
            ValueError: A mask or a probability was given. Or no valid value was found, as happens for most
                schemas with a `pattern`.
        """
        if mask is not None or probability is not None:
            raise ValueError("a Json space cannot be sampled with a mask or a probability")
        if self._takes_anything:
            return sample_any(self.np_random)
        if self._takes_any_text:
            return sample_text({}, self.np_random)
        return sample_valid(self._compiled(), self.np_random)

    def to_jsonable(self, sample_n: Iterable[Any]) -> list[Any]:
        """Converts values of this space to what `json.dump` takes.

        Args:
            sample_n: The values.

        Returns:
            A list of them, in which tuples, NumPy scalars, dataclasses and models have become plain data.

        Raises:
            ValueError: A value is not JSON.
        """
        try:
            return [as_json(sample) for sample in sample_n]
        except JsonFault as fault:
            raise ValueError(f"a sample is not JSON {fault}") from None

    def from_jsonable(self, sample_n: list[Any]) -> list[Any]:
        """Reverses `to_jsonable`, which needs no conversion in this space.

        Args:
            sample_n: What `to_jsonable` returned.

        Returns:
            A new list of the same values.
        """
        return list(sample_n)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Json):
            return False
        # Comparing text keeps 1 apart from true. The order of keys is ignored, as it is for a Dict space.
        return json.dumps(self.schema, sort_keys=True) == json.dumps(other.schema, sort_keys=True)

    def __repr__(self) -> str:
        return f"Json({self.schema!r})" if self.schema_text else "Json()"


@functools.cache
def _schema_compiler() -> Callable[[str], CompiledSchema]:
    """An import statement at each check would take as long as the check."""
    from gymwire.wire.json_schemas import compile_schema

    return compile_schema


def received_json_space(schema_text: str) -> Json:
    """Builds a space that came in a message, or raises `ValueError` or `TypeError`.

    Its schema is compiled only when it is first used. That is slow, and the server's front never needs it.
    """
    space = Json()
    try:
        space._set_schema(json.loads(schema_text) if schema_text else None)
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    return space


def _rules_of(schema: dict[str, Any] | bool | None) -> dict[str, Any] | None:
    """The schema without what only describes it, or None if it allows nothing."""
    if not isinstance(schema, dict):
        return None if schema is False else {}
    return {
        keyword: value
        for keyword, value in schema.items()
        if not (keyword in ("title", "description") and isinstance(value, str))
    }


# Gymnasium's vector environments need these two for slots whose spaces differ.


@batch_differing_spaces.register(Json)
def _batch_differing(slot_spaces: Any) -> spaces.Space[Any]:  # type: ignore[misc]
    return spaces.Tuple(map(copy.deepcopy, slot_spaces), seed=copy.deepcopy(slot_spaces[0].np_random))


@is_space_dtype_shape_equiv.register(Json)
def _can_share_a_batch(first: Json, second: Any) -> bool:
    return isinstance(second, Json)

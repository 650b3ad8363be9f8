"""Draws small random JSON values.

A candidate is built from the keywords that tool calls commonly use, and the validator then has the last word.
"""

from __future__ import annotations

import copy
import math
import string
import uuid
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from gymwire.wire.json_values import JsonFault

if TYPE_CHECKING:
    from gymwire.wire.json_schemas import CompiledSchema

Rules = dict[str, Any]
Random = np.random.Generator

_ATTEMPTS = 100
_MAX_PARTS = 20_000
# How often one $ref may be entered on the way to a value, which bounds the depth of a recursive schema.
_MAX_RECURSION = 3
_SCALAR_TYPES = ("string", "integer", "number", "boolean", "null")
_KEYWORDS_BY_TYPE = {
    "object": {"properties", "required", "additionalProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# How far a number may be from its only bound, or from zero, in steps.
_NUMBER_SPAN = 100
# The validator does not check formats, but an environment may parse these.
_FORMATS: dict[str, Callable[[Random], str]] = {
    "date": lambda random: f"{random.integers(1970, 2040)}-01-{random.integers(10, 32)}",
    "time": lambda random: f"{random.integers(10, 24)}:00:00Z",
    "date-time": lambda random: f"{_FORMATS['date'](random)}T{_FORMATS['time'](random)}",
    "uuid": lambda random: str(uuid.UUID(bytes=random.bytes(16), version=4)),
    "email": lambda random: f"{sample_text({}, random)}@example.com",
    "uri": lambda random: f"https://{sample_text({}, random)}.invalid/",
}


class _NoValue(Exception):
    """The choices so far lead to no value."""


def sample_text(rules: Rules, random: Random) -> str:
    """Returns lower-case letters, as many as `rules` allow."""
    if rules.get("format") in _FORMATS:
        return _FORMATS[rules["format"]](random)
    longest = rules.get("maxLength", math.inf)
    length = _count(max(rules.get("minLength", 0), min(1, longest)), longest, 11, random)
    return "".join(string.ascii_lowercase[index] for index in random.integers(26, size=length))


def sample_any(random: Random) -> Any:
    """Returns a scalar, or a flat list or dict."""
    kinds = [*_SCALAR_TYPES, "array", "object"]
    return _Builder(random, target=lambda _: True).value({"type": kinds})


def sample_valid(compiled: CompiledSchema, random: Random) -> Any:
    """Returns a value that is valid under a schema, or raises `ValueError` if it finds none."""
    reason = ""
    for attempt in range(_ATTEMPTS):
        # An optional part may be the one that cannot be drawn, so later attempts have fewer of them.
        builder = _Builder(random, compiled.target, optional_chance=0.5 * 0.9**attempt)
        try:
            candidate = builder.value(compiled.schema)
            compiled.check(candidate)
        except (JsonFault, _NoValue, OverflowError) as failure:
            reason = str(failure)
        else:
            return candidate
    raise ValueError(
        f"sample() found no value for this schema in {_ATTEMPTS} attempts; the last failed ({reason}). "
        'If that part has valid values, list some under its "examples"'
    )


class _Builder:
    """Builds one candidate.

    Args:
        target: Gives the subschema that a `$ref` points to.
        optional_chance: The chance that a property which is not required is included.
    """

    def __init__(self, random: Random, target: Callable[[str], Any], optional_chance: float = 0.5) -> None:
        self._random, self._target, self._optional_chance = random, target, optional_chance
        self._references: list[str] = []
        self._parts = 0

    def value(self, schema: Any) -> Any:
        self._parts += 1
        if self._parts > _MAX_PARTS:
            raise _NoValue("the value would be too large")
        if schema is False:
            raise _NoValue("a part of the schema allows nothing")
        rules: Rules = dict(schema) if isinstance(schema, dict) else {}
        if "$ref" in rules:
            return self._referenced(rules.pop("$ref"), rules)
        if "allOf" in rules:
            for part in rules.pop("allOf"):
                rules = _both(rules, part)
            return self.value(rules)
        for keyword in ("oneOf", "anyOf"):
            if keyword in rules:
                return self._any_branch(rules.pop(keyword), rules)
        if choices := self._listed_values(rules):
            return copy.deepcopy(self._pick(choices))
        return self._of_type(rules)

    def _referenced(self, reference: str, rules: Rules) -> Any:
        if self._references.count(reference) >= _MAX_RECURSION:
            raise _NoValue(f"{reference} must contain itself")
        self._references.append(reference)
        try:
            return self.value(_both(rules, self._target(reference)))
        finally:
            self._references.pop()

    def _any_branch(self, branches: list[Any], rules: Rules) -> Any:
        discriminator = rules.pop("discriminator", None)
        if isinstance(discriminator, dict) and isinstance(tag := discriminator.get("propertyName"), str):
            # A tag with a default is not required by its branch, but Pydantic needs it to choose one.
            rules = _both(rules, {"required": [tag]})
        *others, last = (branches[index] for index in self._random.permutation(len(branches)))
        for branch in others:
            with suppress(_NoValue):
                return self.value(_both(rules, branch))
        return self.value(_both(rules, last))

    def _listed_values(self, rules: Rules) -> list[Any]:
        if "const" in rules:
            return [rules["const"]]
        if "enum" in rules:
            return list(rules["enum"])
        examples = list(rules["examples"]) if isinstance(rules.get("examples"), list) else []
        if "default" in rules and "pattern" in rules:
            examples.append(rules["default"])
        # Random text seldom fits a pattern. Elsewhere examples are used only at times, for variety.
        return examples if examples and ("pattern" in rules or self._random.random() < 0.5) else []

    def _of_type(self, rules: Rules) -> Any:
        implied = [kind for kind, keywords in _KEYWORDS_BY_TYPE.items() if keywords & rules.keys()]
        match self._pick(_types_of(rules) or implied or list(_SCALAR_TYPES)):
            case "object":
                return self._object(rules)
            case "array":
                return self._array(rules)
            case "integer":
                # The multiples of p/q that are whole are the multiples of p.
                return int(self._multiple(rules, Fraction(_exact(rules.get("multipleOf", 1)).numerator)))
            case "number":
                return float(self._multiple(rules, _number_step(rules)))
            case "boolean":
                return bool(self._random.integers(2))
            case "null":
                return None
        return sample_text(rules, self._random)

    def _object(self, rules: Rules) -> dict[str, Any]:
        properties, other = rules.get("properties", {}), rules.get("additionalProperties", True)
        required = rules["required"] if isinstance(rules.get("required"), list) else []
        fewest, most = rules.get("minProperties", 0), rules.get("maxProperties", math.inf)
        members = {}
        for name in dict.fromkeys([*properties, *required]):
            if name in required:
                members[name] = self.value(properties.get(name, other))
            elif len(members) < fewest or self._random.random() < self._optional_chance:
                with suppress(_NoValue):
                    members[name] = self.value(properties[name])
        is_open_mapping = not properties and not required and other is not False
        count = _count(fewest, most, 2 if is_open_mapping else 0, self._random)
        names = _both({"type": "string"}, rules.get("propertyNames", True))
        for _ in range(count - len(members)):
            with suppress(_NoValue):
                members.setdefault(str(self.value(names)), self.value(other))
        return members

    def _array(self, rules: Rules) -> list[Any]:
        leading, rest = rules.get("prefixItems", []), rules.get("items", True)
        if isinstance(rest, list):
            # Drafts before 2020 spell a tuple in this way.
            leading, rest = rest, rules.get("additionalItems", True)
        if "contains" in rules and not leading:
            leading = [_both(_both({}, rest), rules["contains"])]
        fewest, most = rules.get("minItems", 0), rules.get("maxItems", math.inf)
        count = _count(max(fewest, min(len(leading), most)), most, 0 if leading else 3, self._random)
        items: list[Any] = []
        # The spare rounds replace duplicates.
        for _ in range(10 * count):
            if len(items) == count:
                break
            try:
                item = self.value(leading[len(items)] if len(items) < len(leading) else rest)
            except _NoValue:
                if len(items) < fewest:
                    raise
                break
            if not (rules.get("uniqueItems") and item in items):
                items.append(item)
        return items

    def _multiple(self, rules: Rules, step: Fraction) -> Fraction:
        """A multiple of `step` between the bounds."""
        lowest = [math.ceil(bound / step) for bound in _bounds(rules, "minimum")]
        lowest += [math.floor(bound / step) + 1 for bound in _bounds(rules, "exclusiveMinimum")]
        highest = [math.floor(bound / step) for bound in _bounds(rules, "maximum")]
        highest += [math.ceil(bound / step) - 1 for bound in _bounds(rules, "exclusiveMaximum")]
        low = max(lowest, default=min([_NUMBER_SPAN, *highest]) - 2 * _NUMBER_SPAN)
        high = min(highest, default=max(low, -_NUMBER_SPAN) + 2 * _NUMBER_SPAN)
        if low > high:
            raise _NoValue("no number lies between the bounds")
        # NumPy draws only integers of up to 64 bits, and bounds can be larger.
        return (low + math.floor(Fraction(self._random.random()) * (high - low + 1))) * step

    def _pick(self, choices: list[Any]) -> Any:
        return choices[self._random.integers(len(choices))]


def _count(fewest: float, most: float, spread: int, random: Random) -> int:
    """A length from `fewest` to `most` that is at most `spread` above `fewest`."""
    if fewest > min(most, _MAX_PARTS):
        raise _NoValue(f"the length {fewest} is too large")
    return int(random.integers(int(fewest), int(min(most, fewest + spread)) + 1))


def _exact(number: float) -> Fraction:
    """Goes through text, so that 0.1 is a tenth."""
    return Fraction(str(number))


def _bounds(rules: Rules, *keywords: str) -> list[Fraction]:
    # In draft 4 an exclusive bound is a flag, which is left to the validator.
    return [_exact(rules[keyword]) for keyword in keywords if type(rules.get(keyword)) in (int, float)]


def _number_step(rules: Rules) -> Fraction:
    if "multipleOf" in rules:
        return _exact(rules["multipleOf"])
    lower, upper = (
        _bounds(rules, "minimum", "exclusiveMinimum"),
        _bounds(rules, "maximum", "exclusiveMaximum"),
    )
    if not (lower and upper):
        return Fraction(1, 10)
    width = min(upper) - max(lower)
    return width / 1000 if width > 0 else Fraction(1, min(upper).denominator)


def _types_of(rules: Rules) -> list[str]:
    kinds = rules.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _both(rules: Rules, schema: Any) -> Rules:
    """Rules that come close to requiring both. Where they cannot be combined, those of `schema` win."""
    if schema is False:
        raise _NoValue("a part of the schema allows nothing")
    other: Rules = schema if isinstance(schema, dict) else {}
    merged = rules | other
    for keyword in rules.keys() & other.keys():
        ours, theirs = rules[keyword], other[keyword]
        if keyword in _LOWER_BOUNDS:
            merged[keyword] = max(ours, theirs)
        elif keyword in _UPPER_BOUNDS:
            merged[keyword] = min(ours, theirs)
        elif keyword in ("required", "allOf") and isinstance(ours, list) and isinstance(theirs, list):
            merged[keyword] = ours + theirs
        elif keyword == "type":
            merged[keyword] = [kind for kind in _types_of(rules) if kind in _types_of(other)] or "integer"
        elif keyword == "properties":
            shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
            merged[keyword] = ours | theirs | shared
    if "$ref" in rules and "$ref" in other:
        merged["allOf"] = [*merged.get("allOf", []), {"$ref": rules["$ref"]}]
    return merged

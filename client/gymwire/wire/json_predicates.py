"""Turns a JSON Schema of draft 2020-12 into a function that tells whether a value is valid.

The general validator reads the schema anew for each value, which takes longer than a cheap step. It is
still what explains a fault, and what checks a schema with a rare keyword. A test holds the two equal.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection
from typing import Any

# It is given only what `as_json` returns, so exact types tell what a value is.
Predicate = Callable[[Any], bool]

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_LENGTHS = {
    "minLength": (str, operator.ge),
    "maxLength": (str, operator.le),
    "minItems": (list, operator.ge),
    "maxItems": (list, operator.le),
    "minProperties": (dict, operator.ge),
    "maxProperties": (dict, operator.le),
}
_MEMBER_KEYWORDS = frozenset({"properties", "required", "additionalProperties"})
_ITEM_KEYWORDS = frozenset({"prefixItems", "items"})


class _Rare(Exception):
    """The schema needs the general validator."""


def compile_predicate(
    schema: Any, keywords: Collection[str], target: Callable[[str], Any]
) -> Predicate | None:
    """Gives None if the schema, which must be valid, has a rare keyword.

    Args:
        keywords: All that the general validator acts on. Like it, the predicate ignores any other.
        target: Gives the subschema that a `$ref` points to.
    """
    try:
        return _Compiler(schema, keywords, target).compile(schema)
    except (_Rare, RecursionError, re.error):
        return None


class _Compiler:
    def __init__(self, root: Any, keywords: Collection[str], target: Callable[[str], Any]) -> None:
        self._root, self._target = root, target
        # The general validator is given no checker of formats.
        self._keywords = set(keywords) - {"format"}
        self._references: dict[str, Predicate] = {}

    def compile(self, schema: Any) -> Predicate:
        if isinstance(schema, bool):
            return _anything if schema else _nothing
        if "$schema" in schema and schema is not self._root:
            raise _Rare
        own = [keyword for keyword in schema if keyword in self._keywords]
        rules = [
            self._rule(keyword, schema[keyword])
            for keyword in own
            if keyword not in _MEMBER_KEYWORDS | _ITEM_KEYWORDS
        ]
        if not _MEMBER_KEYWORDS.isdisjoint(own):
            rules.append(self._members(schema))
        if not _ITEM_KEYWORDS.isdisjoint(own):
            rules.append(self._items(schema))
        return _all_of(rules)

    def _rule(self, keyword: str, given: Any) -> Predicate:
        if keyword in _BOUNDS:
            is_within = _BOUNDS[keyword]
            return lambda value: type(value) not in (int, float) or is_within(value, given)
        if keyword in _LENGTHS:
            kind, is_within = _LENGTHS[keyword]
            return lambda value: type(value) is not kind or is_within(len(value), given)
        if keyword in _COMBINATIONS:
            return _COMBINATIONS[keyword]([self.compile(part) for part in given])
        if keyword in _SIMPLE_RULES:
            return _SIMPLE_RULES[keyword](given)
        if keyword == "not":
            is_excluded = self.compile(given)
            return lambda value: not is_excluded(value)
        if keyword == "$ref":
            return self._reference(given)
        raise _Rare

    def _reference(self, reference: str) -> Predicate:
        references = self._references
        if reference not in references:
            # While the target is being compiled, a reference to it from inside can only look it up later.
            references[reference] = lambda value: references[reference](value)  # noqa: PLW0108
            references[reference] = self.compile(self._target(reference))
        return references[reference]

    def _members(self, schema: dict[str, Any]) -> Predicate:
        by_name = {name: self.compile(part) for name, part in schema.get("properties", {}).items()}
        for_others = self.compile(schema.get("additionalProperties", True))
        required = schema.get("required", ())

        def has_valid_members(value: Any) -> bool:
            if type(value) is not dict:
                return True
            for name in required:
                if name not in value:
                    return False
            for name, member in value.items():  # noqa: SIM110 (a generator is slower)
                if not by_name.get(name, for_others)(member):
                    return False
            return True

        return has_valid_members

    def _items(self, schema: dict[str, Any]) -> Predicate:
        for_first = [self.compile(part) for part in schema.get("prefixItems", ())]
        for_rest = self.compile(schema.get("items", True))

        def has_valid_items(value: Any) -> bool:
            if type(value) is not list:
                return True
            for is_valid, item in zip(for_first, value, strict=False):
                if not is_valid(item):
                    return False
            return all(map(for_rest, value[len(for_first) :]))

        return has_valid_items


def _anything(value: Any) -> bool:
    return True


def _nothing(value: Any) -> bool:
    return False


def _all_of(rules: list[Predicate]) -> Predicate:
    if len(rules) == 1:
        return rules[0]

    def meets_all(value: Any) -> bool:
        for rule in rules:  # noqa: SIM110 (a generator is slower)
            if not rule(value):
                return False
        return True

    return meets_all


def _any_of(rules: list[Predicate]) -> Predicate:
    return lambda value: any(rule(value) for rule in rules)


def _one_of(rules: list[Predicate]) -> Predicate:
    return lambda value: [rule(value) for rule in rules].count(True) == 1


def _of_type(given: str | list[str]) -> Predicate:
    names = [given] if isinstance(given, str) else given
    kinds = frozenset(kind for name in names for kind in _TYPES[name])
    if "integer" in names:
        return lambda value: type(value) in kinds or (type(value) is float and value.is_integer())
    return lambda value: type(value) in kinds


def _among(choices: list[Any]) -> Predicate:
    if any(isinstance(choice, dict | list) for choice in choices):
        raise _Rare
    # In JSON 1 equals 1.0, as in Python, but not true.
    tagged = {(type(choice) is bool, choice) for choice in choices}
    return lambda value: type(value) not in (dict, list) and (type(value) is bool, value) in tagged


def _matching(pattern: str) -> Predicate:
    search = re.compile(pattern).search
    return lambda value: type(value) is not str or search(value) is not None


_COMBINATIONS = {"allOf": _all_of, "anyOf": _any_of, "oneOf": _one_of}
_SIMPLE_RULES: dict[str, Callable[[Any], Predicate]] = {
    "type": _of_type,
    "enum": _among,
    "const": lambda only: _among([only]),
    "pattern": _matching,
}

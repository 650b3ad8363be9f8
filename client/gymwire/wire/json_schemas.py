"""Checks a JSON Schema, and values against it. The validator is slow to import, so import this module late."""

from __future__ import annotations

import functools
import graphlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from gymwire.wire.json_predicates import Predicate, compile_predicate
from gymwire.wire.json_values import JsonFault

_REFERENCE_KEYWORDS = ("$ref", "$dynamicRef")
_MAX_SHOWN_VALUE = 80
_MAX_MESSAGE = 400


class CompiledSchema:
    """A schema that is ready for use.

    Attributes:
        predicate: A quick test of a JSON value, unless the schema is of a rare kind.

    Raises:
        ValueError: `schema` is not valid, or refers to something outside itself.
    """

    def __init__(self, schema: Any) -> None:
        names_a_dialect = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
        self._dialect: Any = Draft202012Validator
        if names_a_dialect:
            self._dialect = validator_for(schema, default=Draft202012Validator)
        self.schema = schema
        self._targets: dict[str, Any] = {}
        self._check_form(schema, "the schema")
        self._check_references()
        # By default the validator downloads what a $ref names. An empty registry has no way to.
        self._validator = self._dialect(schema, registry=Registry())
        self.predicate: Predicate | None = None
        # Under an `$id`, the same `$ref` can point to different subschemas in different places.
        if self._dialect is Draft202012Validator and '"$id"' not in json.dumps(schema):
            self.predicate = compile_predicate(schema, self._dialect.VALIDATORS, self.target)

    def target(self, reference: str) -> Any:
        """The subschema that a `$ref` of this schema points to."""
        return self._targets[reference]

    def check(self, value: Any) -> None:
        """Raises `JsonFault` unless the JSON value `value` is valid."""
        try:
            if self.predicate is not None and self.predicate(value):
                return
            error = next(self._validator.iter_errors(value), None)
        except (OverflowError, RecursionError, Unresolvable) as failure:
            raise JsonFault(f"it cannot be checked: {failure!s:.200}") from None
        if error is not None:
            raise _fault_of(error)

    def _check_form(self, schema: Any, name: str) -> None:
        try:
            self._dialect.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"{name} is not valid JSON Schema {_fault_of(error)}") from None
        except RecursionError:
            raise ValueError(f"{name} is nested too deeply") from None

    def _check_references(self) -> None:
        """Resolves every reference now. The validator would do so only when some action came to one."""
        specification = specification_with(self._dialect.META_SCHEMA["$schema"])
        root = specification.create_resource(self.schema)
        pending = [(root, Registry().resolver_with_root(root))]
        # For each subschema's id, the ids of those that it applies to the same value as itself.
        applies: dict[int, list[int]] = {}
        checked = {id(self.schema)}
        while pending:
            resource, resolver = pending.pop()
            schema = resource.contents
            if not isinstance(schema, dict) or id(schema) in applies:
                continue
            applies[id(schema)] = [id(part) for part in _applied_in_place(schema)]
            for part in resource.subresources():
                checked.add(id(part.contents))
                pending.append((part, resolver.in_subresource(part)))
            for reference in (schema[keyword] for keyword in _REFERENCE_KEYWORDS if keyword in schema):
                found = _look_up(resolver, reference)
                if id(found.contents) not in checked:
                    self._check_form(found.contents, f"the target of the $ref {reference!r:.200}")
                    checked.add(id(found.contents))
                self._targets[reference] = found.contents
                applies[id(schema)].append(id(found.contents))
                pending.append((specification.create_resource(found.contents), found.resolver))
        try:
            graphlib.TopologicalSorter(applies).prepare()
        except graphlib.CycleError:
            raise ValueError(
                "the schema has a $ref that leads back to itself, so no check would end"
            ) from None


@functools.lru_cache(maxsize=1024)
def compile_schema(text: str) -> CompiledSchema:
    """Spaces share these and do not hold them, because a validator has native parts that cannot be copied."""
    return CompiledSchema(json.loads(text))


def _look_up(resolver: Any, reference: Any) -> Any:
    try:
        return resolver.lookup(reference)
    except (Unresolvable, AttributeError, TypeError, ValueError):
        raise ValueError(
            f"the schema's $ref {reference!r:.200} points to nothing inside the schema. "
            "Nothing is fetched from the network or the disk: put its target under $defs"
        ) from None


def _applied_in_place(schema: dict[str, Any]) -> Iterator[Any]:
    for keyword in ("allOf", "anyOf", "oneOf"):
        if isinstance(schema.get(keyword), list):
            yield from schema[keyword]
    for keyword in ("dependentSchemas", "dependencies"):
        if isinstance(schema.get(keyword), dict):
            yield from schema[keyword].values()
    yield from (schema[keyword] for keyword in ("not", "if", "then", "else") if keyword in schema)


def _fault_of(error: ValidationError | SchemaError) -> JsonFault:
    """For a union, such as one of tools, the fault is in the branch that the value was meant for."""
    branches: dict[Any, list[ValidationError]] = {}
    for inner in error.context or ():
        # The error for a branch that is just `false` has no path in the schema.
        if inner.relative_schema_path:
            branches.setdefault(inner.relative_schema_path[0], []).append(inner)
    if not branches:
        return JsonFault(_short_message(error), error.absolute_path)
    mismatches = [_mismatch(errors) for errors in branches.values()]
    meant = [errors for errors, found in zip(branches.values(), mismatches, strict=True) if found is None]
    if meant:
        return _fault_of(min(meant, key=len)[0])
    return _no_branch_fits([found for found in mismatches if found is not None])


def _mismatch(errors: Iterable[ValidationError]) -> ValidationError | None:
    """The error, if any, which shows that a value is not meant for a branch: its type, or a tag such as a name."""
    for error in errors:
        depth = len(error.relative_path)
        if depth == 0 and error.validator in ("type", "const", "enum"):
            return error
        if depth == 1 and len(_choices(error)) == 1:
            return error
    return None


def _choices(error: Any) -> list[Any]:
    """The values that a `const` or an `enum` would have taken."""
    if error.validator == "const":
        return [error.validator_value]
    return list(error.validator_value) if error.validator == "enum" else []


def _no_branch_fits(mismatches: list[ValidationError]) -> JsonFault:
    deepest = max(mismatches, key=lambda error: len(error.relative_path))
    alike = [error for error in mismatches if error.relative_path == deepest.relative_path]
    if all(map(_choices, alike)):
        choices = [choice for error in alike for choice in _choices(error)]
        detail = f"{_shown(deepest.instance)} is not one of {choices}"
    else:
        detail = ", and ".join(dict.fromkeys(map(_short_message, alike)))
    return JsonFault(detail[:_MAX_MESSAGE], deepest.absolute_path)


def _short_message(error: ValidationError | SchemaError) -> str:
    """The validator's messages quote the whole value, which may be a page of text."""
    return error.message.replace(repr(error.instance), _shown(error.instance), 1)[:_MAX_MESSAGE]


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN_VALUE else f"{text[:_MAX_SHOWN_VALUE]}..."

"""Hashes the code of users' classes, so that a restore can tell when it has changed since the snapshot."""

import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from gymwire_server.snapshot_methods.classes import module_of, per_class
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.snapshot_methods.libraries import is_library
from gymwire_server.snapshot_methods.objects import ATOMS

# Of a table that is larger or deeper than this, the rest is not read.
_MAX_ITEMS, _MAX_DEPTH = 1000, 4


def code_hashes(env: Any) -> dict[str, int]:
    """For `Origin.code`. Another version of Python compiles the same source differently, and so has other keys."""
    classes = {base for layer in all_layers(env) for base in type(layer).__mro__}
    return {
        f"{cls.__qualname__} {sys.implementation.cache_tag}": _hash_of(cls)
        for cls in sorted(classes, key=module_of)
        if not is_library(module_of(cls))
    }


def changed_classes(ours: Any, theirs: Any) -> list[str]:
    """The names of the classes that two `Origin.code` maps disagree on."""
    return sorted(key.partition(" ")[0] for key in theirs if key in ours and ours[key] != theirs[key])


@per_class
def _hash_of(cls: type) -> int:
    """Covers its methods and constants, and the functions, classes and constants of its module that they use.

    It reads the code that is loaded, not the file. So comments and line numbers do not count.
    """
    facts: list[Any] = []
    seen: set[int] = set()
    pending: list[Any] = [cls]
    while pending:
        definition = pending.pop()
        if id(definition) in seen:
            continue
        seen.add(id(definition))
        if isinstance(definition, type):
            members = sorted(vars(definition).items())
        else:
            facts += [_code_facts(definition.__code__), _constant(definition.__defaults__)]
            namespace = definition.__globals__
            members = [(name, namespace[name]) for name in _names(definition.__code__) if name in namespace]
        for name, member in members:
            if name.isupper() or (isinstance(definition, type) and not name.startswith("_")):
                facts.append((name, _constant(member)))
            own = [each for each in _definitions_in(member) if each.__module__ == cls.__module__]
            facts += [name] * len(own)
            pending += own
    return xxhash.xxh3_64_intdigest(ascii(facts).encode())


def _definitions_in(member: Any) -> Iterator[Any]:
    if isinstance(member, property):
        yield from (each for each in (member.fget, member.fset) if type(each) is types.FunctionType)
    elif isinstance(member, classmethod | staticmethod):
        yield from _definitions_in(member.__func__)
    elif isinstance(member, type):
        yield member
    elif type(member) is types.FunctionType:
        yield member
        yield from _definitions_in(vars(member).get("__wrapped__"))


def _names(code: types.CodeType) -> list[str]:
    nested = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each)]
    return [*code.co_names, *nested]


def _code_facts(code: types.CodeType) -> Any:
    return code.co_code, code.co_names, _constant(code.co_consts)


def _constant(value: Any, depth: int = 0) -> Any:
    """Any value but plain data counts as nothing."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, types.CodeType):
        return _code_facts(value)
    if type(value) in (tuple, list, dict):
        items = value.items() if type(value) is dict else value
        return [_constant(item, depth + 1) for item in itertools.islice(items, _MAX_ITEMS)]
    if type(value) in (frozenset, set) and len(value) <= _MAX_ITEMS:
        return sorted(ascii(_constant(item, depth + 1)) for item in value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.shape, np.asarray(value).flat[:_MAX_ITEMS].tobytes()
    return value if type(value) in ATOMS else None

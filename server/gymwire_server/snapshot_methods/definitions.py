"""Names the classes and functions that cannot be imported, such as those of a notebook.

A copy of such a class would be another class, and `isinstance` or a comparison with an enum member
would quietly turn false after a restore. So they are looked up in the target's own code instead.
"""

import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

# A name, and a number that tells apart the definitions which share it.
Key = tuple[str, int]
# `__main__` does not count as importable, because it is a different module in each process.
_scripts = {"__main__"}


def treat_as_script(module_name: str) -> None:
    """Lets a state that was saved while this module ran as `__main__` find the module's definitions."""
    _scripts.add(module_name)


def is_importable(definition: Any) -> bool:
    """Whether another process can find this class or function by its module and name."""
    module = getattr(definition, "__module__", "__main__")
    found: Any = None if module in _scripts else sys.modules.get(module)
    for part in definition.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is definition


def names_in(function: FunctionType) -> list[str]:
    """The globals, attributes and imports that `function` and its nested functions refer to."""
    return list(dict.fromkeys(name for code in _nested_code(function.__code__) for name in code.co_names))


def global_names(function: FunctionType) -> list[str]:
    return [name for name in names_in(function) if name in function.__globals__]


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _function_behind(member: Any) -> FunctionType | None:
    """The Python function in a method, a property's getter or a decorated form of either."""
    if isinstance(member, property):
        member = member.fget
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    if callable(member) and not isinstance(member, type):
        member = inspect.unwrap(member)
    return member if isinstance(member, FunctionType) else None


class Catalogue:
    """The definitions that `roots` refer to and that cannot be imported, with keys that hold in any process.

    Attributes:
        by_key: Each definition, by its key.
        keys: The key of each definition, by its id.
        namespace_keys: For the id of a dict of globals, the key of a function that uses it.
    """

    def __init__(self, roots: tuple[Any, ...]) -> None:
        self.by_key: dict[Key, Any] = {}
        self.keys: dict[int, Key] = {}
        self.namespace_keys: dict[int, Key] = {}
        name_counts: Counter[str] = Counter()
        pending = [(root, "") for root in roots]
        seen: set[int] = set()
        for item, global_name in pending:  # The list grows during the loop: a breadth-first search.
            if id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, type | FunctionType):
                if is_importable(item):
                    continue
                name = item.__qualname__
            elif global_name and (type(item) is object or not is_importable(type(item))):
                name = global_name  # A constant, which the code may compare by identity.
            else:
                name = ""
            if name:
                key = (name, name_counts[name])
                name_counts[name] += 1
                self.by_key[key] = item
                self.keys[id(item)] = key
                if isinstance(item, FunctionType):
                    self.namespace_keys.setdefault(id(item.__globals__), key)
            pending.extend(_references_of(item))


def _references_of(item: Any) -> list[tuple[Any, str]]:
    """The objects that `item` refers to, each with the name of its variable or an empty string."""
    if isinstance(item, type):
        members = [(name, value) for name, value in sorted(vars(item).items()) if name != "_abc_impl"]
        bases = [(base, "") for base in item.__bases__]
        return bases + [(_function_behind(value) or value, name) for name, value in members]
    if isinstance(item, FunctionType):
        found = [(item.__globals__[name], name) for name in global_names(item)]
        for cell in item.__closure__ or ():
            try:
                if isinstance(cell.cell_contents, type | FunctionType):
                    found.append((cell.cell_contents, ""))
            except ValueError:  # The variable is not bound yet.
                continue
        return found
    if type(item) is dict:
        return [(value, "") for value in item.values()]
    if type(item) in (list, tuple):
        return [(value, "") for value in item]
    return [(type(item), "")]


_cached_catalogue = lru_cache(maxsize=64)(Catalogue)


def catalogue_for(layers: list[Any]) -> Catalogue:
    """Catalogue the classes of `layers`, and those of the arguments that they were built with."""
    roots: list[Any] = [type(layer) for layer in layers]
    for layer in layers:
        spec_arguments = getattr(vars(layer).get("spec"), "kwargs", {})
        for value in (*spec_arguments.values(), *vars(layer).get("_saved_kwargs", {}).values()):
            roots.append(value if isinstance(value, type | FunctionType) else type(value))
    return _cached_catalogue(tuple(root for root in roots if not is_importable(root)))

"""What can be told about a class: its name, and whether its instances hide native state."""

import types
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9


_Result = TypeVar("_Result")


def per_class(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    """Cache the result of `function` for each class."""
    return lru_cache(maxsize=4096)(function)


def module_of(cls: type) -> str:
    return str(getattr(cls, "__module__", "builtins"))  # SWIG's pointer type has none.


def full_name(cls: type) -> str:
    return f"{module_of(cls)}.{cls.__qualname__}"


def package_of(cls: type) -> str:
    return module_of(cls).partition(".")[0]


def short_name(cls: type) -> str:
    package = package_of(cls)
    return cls.__qualname__ if package == "builtins" else f"{package}.{cls.__qualname__}"


@per_class
def ancestry(cls: type) -> frozenset[str]:
    """The full names of `cls` and its bases, to recognise a library's class without importing it."""
    return frozenset(full_name(base) for base in cls.__mro__)


@per_class
def native_base(cls: type) -> type:
    """The nearest class in the MRO that is not written in Python: `object` for a plain class."""
    return next(base for base in cls.__mro__ if _is_native(base))


def _is_native(cls: type) -> bool:
    if module_of(cls) == "typing":  # Generic is written in C from Python 3.12 on, and has no fields.
        return False
    if cls.__flags__ & _IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE:
        return True
    # Tools such as pybind11 make ordinary heap types, which can be recognised only by their C slots.
    return any(
        (isinstance(member, types.WrapperDescriptorType) and member.__objclass__ is cls)
        or (isinstance(member, types.BuiltinFunctionType) and member.__self__ is cls)
        for member in vars(cls).values()
    )


@per_class
def has_finalizer(cls: type) -> bool:
    return any("__del__" in vars(base) for base in cls.__mro__) or "weakref.finalize" in ancestry(cls)


@per_class
def slots_of(cls: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def read_attributes(obj: Any) -> dict[str, Any]:
    """A new dict of the attributes of `obj`, slots included, read without running its code."""
    cls: type = type(obj)
    attributes = dict(vars(obj)) if cls.__dictoffset__ else {}
    for name, slot in slots_of(cls).items():
        try:
            attributes[name] = slot.__get__(obj)
        except AttributeError:
            continue
    return attributes


# Stored snapshots name this function: renaming it changes the format.
def write_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    """Replace all the attributes of `obj` with `attributes`, without running its code."""
    cls: type = type(obj)
    slots = slots_of(cls)
    if slots:
        attributes = dict(attributes)
        for name in slots.keys() & read_attributes(obj).keys():
            slots[name].__delete__(obj)
        for name in slots.keys() & attributes.keys():
            slots[name].__set__(obj, attributes.pop(name))
    if cls.__dictoffset__:
        own = object.__getattribute__(obj, "__dict__")
        own.clear()
        own.update(attributes)

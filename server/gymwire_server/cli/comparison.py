"""Finds where two results differ, in value, type, dtype or key order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from gymwire import Untransferable
from gymwire.wire.plain_data import data_if_record
from gymwire_server.cli.terminal import short


class Difference(NamedTuple):
    field: str
    expected: str
    found: str

    def __str__(self) -> str:
        return f"{self.field} is {self.found}, not {self.expected}"


def differences(expected: Any, found: Any, field: str) -> Iterator[Difference]:
    """Yields each place where `found` differs from `expected`. `field` names the whole value.

    `found` may be of a subclass of `expected`'s type, because a subclass is sent as its base class.
    A dataclass or a Pydantic model is compared as the data that is sent for it.
    """
    expected, found = data_if_record(expected), data_if_record(found)
    if not isinstance(found, type(expected)) or isinstance(found, bool) != isinstance(expected, bool):
        yield Difference(field, _typed(expected), _typed(found))
    elif isinstance(expected, Space):
        if expected != found:
            yield Difference(field, short(expected), short(found))
    elif isinstance(expected, Mapping):
        yield from _mapping_differences(expected, found, field)
    elif isinstance(expected, list | tuple):
        if len(expected) != len(found):
            yield Difference(f"the length of {field}", str(len(expected)), str(len(found)))
        for index, items in enumerate(zip(expected, found, strict=False)):
            yield from differences(*items, f"{field}[{index}]")
    elif isinstance(expected, np.ndarray | np.generic):
        yield from _array_differences(np.asarray(expected), np.asarray(found), field)
    elif isinstance(expected, np.random.Generator):
        yield from differences(expected.bit_generator.state, found.bit_generator.state, field)
    elif not _is_same_scalar(expected, found):
        yield Difference(field, short(expected), short(found))


def _is_same_scalar(expected: Any, found: Any) -> bool:
    if isinstance(expected, float):
        # Unlike ==, this tells 0.0 from -0.0, and finds NaN equal to NaN.
        return float(found).hex() == expected.hex()
    return bool(found == expected)


def _typed(value: Any) -> str:
    return f"the {type(value).__name__} {short(value)}"


def _mapping_differences(expected: Mapping[Any, Any], found: Any, field: str) -> Iterator[Difference]:
    if expected.keys() == found.keys() and list(expected) != list(found):
        yield Difference(f"the key order of {field}", short(list(expected)), short(list(found)))
    for key in {**expected, **found}:
        if key in expected and key in found:
            yield from differences(expected[key], found[key], f"{field}[{key!r}]")
        else:
            yield Difference(f"{field}[{key!r}]", entry_text(expected, key), entry_text(found, key))


def entry_text(mapping: Mapping[Any, Any], key: Any) -> str:
    return short(mapping[key]) if key in mapping else "absent"


def _array_differences(expected: Any, found: Any, field: str) -> Iterator[Difference]:
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        yield Difference(
            field, f"{expected.dtype} of shape {expected.shape}", f"{found.dtype} of shape {found.shape}"
        )
    elif expected.dtype.char in "OUSgG":
        # Objects, strings and long doubles are compared as values. Their bytes hold pointers or padding.
        if expected.dtype.char in "gG":
            expected, found = expected.astype(str), found.astype(str)
        yield from differences(expected.tolist(), found.tolist(), field)
    elif expected.tobytes() != found.tobytes():
        ours, theirs = (np.frombuffer(side.tobytes(), np.uint8) for side in (expected, found))
        first = np.unravel_index(int(np.argmax(ours != theirs)) // expected.itemsize, expected.shape)
        where = f"[{', '.join(map(str, first))}]" if first else ""
        yield Difference(field + where, str(expected[first]), str(found[first]))


def markers(value: Any, field: str) -> Iterator[tuple[str, str]]:
    """Yields the field and type name of each `Untransferable` in `value`."""
    if isinstance(value, Untransferable):
        yield field, value.type_name
    elif isinstance(value, Mapping | list | tuple):
        entries = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in entries:
            yield from markers(item, f"{field}[{key!r}]")

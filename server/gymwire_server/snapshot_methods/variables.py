"""Watches the variables of modules and classes, which all instances in a process share."""

import math
import numbers
import time
import types
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gymwire_server.snapshot_methods.fingerprints import fingerprint

ABSENT = object()
# A variable that takes longer than this to hash is checked less often, unless the check must be thorough.
_SLOW_SECONDS = 0.001
# The share of all time that hashing such a variable may take.
_SLOW_SHARE = 0.01
# A variable that always takes longer than this to hash counts as large.
_LARGE_SECONDS = 0.01


def value_in(holder: Any, name: str) -> Any:
    """The value of `name` in a dict of globals, a class, a function or a cell; or `ABSENT`."""
    if isinstance(holder, dict):
        return holder.get(name, ABSENT)
    if isinstance(holder, type):
        return vars(holder).get(name, ABSENT)
    try:
        return getattr(holder, name)
    except ValueError:  # A closure's variable that is not bound yet.
        return ABSENT


class Variable:
    """A name in a module's globals or in a class, or what a function keeps between calls.

    Attributes:
        label: The name to show to users, which is the same in every process.
    """

    def __init__(self, holder: Any, name: str, label: str) -> None:
        self._holder, self._name, self.label = holder, name, label
        self._next_check, self._least_seconds = 0.0, math.inf
        self._latest = self._baseline = self._fingerprint()

    def write(self, value: Any) -> None:
        if isinstance(self._holder, dict):
            self._holder[self._name] = value
        else:
            setattr(self._holder, self._name, value)

    @property
    def is_large(self) -> bool:
        return self._least_seconds > _LARGE_SECONDS

    def is_due(self) -> bool:
        return not self._next_check or time.perf_counter() > self._next_check

    def has_changed(self, thorough: bool = False) -> bool:
        if thorough or self.is_due():
            self._latest = self._fingerprint()
        return bool(self._latest != self._baseline)

    def holds_a_number(self) -> bool:
        value = value_in(self._holder, self._name)
        return isinstance(value, numbers.Number) and not isinstance(value, bool)

    def accept_change(self) -> None:
        self._baseline = self._latest

    def count_as_new(self) -> None:
        """Treat the variable as changed, because it did not exist when the watch began."""
        self._baseline = None

    def _fingerprint(self) -> Any:
        started, value = time.perf_counter(), value_in(self._holder, self._name)
        result = None if value is ABSENT or isinstance(value, types.ModuleType) else fingerprint(value)
        now = time.perf_counter()
        seconds = now - started
        self._least_seconds = min(self._least_seconds, seconds)
        self._next_check = now + seconds / _SLOW_SHARE if seconds > _SLOW_SECONDS else 0.0
        return result


# All specs share one Variable for each name. Otherwise a spec that starts watching later would take an
# already changed value for the original.
_watched: dict[tuple[int, str], Variable] = {}
_class_names: weakref.WeakKeyDictionary[type, set[str]] = weakref.WeakKeyDictionary()


def variable(holder: Any, name: str, label: str) -> Variable:
    key = (id(holder), name)
    if key not in _watched:
        _watched[key] = Variable(holder, name, label)
    return _watched[key]


class Watch:
    """The variables that one spec's code can reach.

    Attributes:
        shared: What `gymwire_shared` lists: the names or the labels of variables that are no state.
    """

    def __init__(self) -> None:
        self.shared: set[str] = set()
        self.variables: set[Variable] = set()
        self._classes: dict[type, int] = {}

    def is_shared(self, name: str, label: str) -> bool:
        return name in self.shared or label in self.shared

    def add(self, holder: Any, name: str, label: str) -> Variable:
        added = variable(holder, name, label)
        self.variables.add(added)
        return added

    def add_class(self, cls: type) -> None:
        """Also watches for names that the class gains."""
        _class_names.setdefault(cls, set(vars(cls)))
        self._classes[cls] = len(vars(cls))

    def changed(self, thorough: bool = False) -> set[str]:
        """The labels of the variables that no longer hold what they did."""
        for cls, size in self._classes.items():
            if len(vars(cls)) != size:
                self._classes[cls] = len(vars(cls))
                self._add_new_names(cls)
        return {watched.label for watched in self.variables if watched.has_changed(thorough)}

    def _add_new_names(self, cls: type) -> None:
        for name in vars(cls).keys() - _class_names[cls]:
            label = f"{cls.__qualname__}.{name}"
            if not name.startswith("__") and not self.is_shared(name, label):
                is_new = (id(cls), name) not in _watched
                added = self.add(cls, name, label)
                if is_new:
                    added.count_as_new()


@contextmanager
def accepting_changes(variables: Iterable[Variable] | None, thorough: bool) -> Iterator[None]:
    """Ignores the changes that the block makes to these variables, as when a constructor fills a cache.

    Args:
        variables: None means all that any spec watches.
        thorough: Also covers those that are slow to hash and were hashed a moment ago.
    """
    if variables is None:
        variables = _watched.values()
    covered = [watched for watched in variables if thorough or watched.is_due()]
    unchanged = [watched for watched in covered if not watched.has_changed(thorough=True)]
    try:
        yield
    finally:
        for watched in unchanged:
            if watched.has_changed(thorough=True):
                watched.accept_change()

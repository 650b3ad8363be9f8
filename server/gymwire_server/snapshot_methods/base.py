"""The types that every snapshot method shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from gymwire_server.snapshot_methods.graph_digest import Digests
from gymwire_server.snapshot_methods.opaque import Opaque

Commit = Callable[[], None]
MethodName = Literal["clone_state", "adapter", "copy"]

ADVICE = (
    "Give the class `gymwire_snapshot = True` with clone_state() and restore_state(state), "
    "or register an adapter for it."
)


class StateError(Exception):
    """The state cannot be captured, restored or reseeded exactly."""


class UncopyableError(StateError):
    """Some part of the environment cannot be copied. `reason` says which, in one line."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The environment {reason}, so it cannot be copied exactly. {ADVICE}")
        self.reason = reason


@dataclass
class State:
    """One environment at one moment.

    `data` is a plain tree, and is validated when it comes back. `opaque` is unpickled, so it
    must only come back from a trusted source.
    """

    data: Any = None
    opaque: Opaque | None = None
    digest_opaque: Callable[[], Digests | None] | None = field(default=None, compare=False, repr=False)
    """Gives a digest of what `opaque` holds. It reads the environment, so call it before that is used again."""
    staged: Any = field(default=None, init=False, compare=False, repr=False)
    """A cache that the method fills when it stages this state, so that restoring it again is cheaper."""

    def __reduce__(self) -> tuple[Any, ...]:
        """The other fields refer to a live environment."""
        return State, (self.data, self.opaque)


class Method(Protocol):
    """How the instances of one environment spec are captured and restored without a replay."""

    @property
    def name(self) -> MethodName: ...

    @property
    def reason(self) -> str:
        """What the method saves, in one line for users."""

    def for_instance(self, is_tested: bool) -> "Method":
        """The same method, for one instance alone. It may remember what it finds out about that.

        Args:
            is_tested: Only code from the packages that gymwire tests will run on it, and no client's call.
        """

    def attach(self, env: Any) -> None:
        """Prepare a new instance, before its first reset."""

    def capture(self, env: Any) -> State:
        """Return the state of `env` without changing it, or raise StateError."""

    def stage(self, env: Any, state: State) -> Commit:
        """Prepare to restore `state` into `env`. All that can fail happens here, and `env` does not change.

        Returns:
            The call that restores `env` in place. Call it at most once, and before `env` is used again.

        Raises:
            StateError: The state is malformed or does not fit `env`.
        """


@contextmanager
def refusing(action: str) -> Iterator[None]:
    """Turn any exception in the block into a StateError that says "Could not <action>"."""
    try:
        yield
    except StateError:
        raise
    except Exception as error:
        raise StateError(f"Could not {action}: {type(error).__name__}: {error}") from error

"""What the worker needs from an environment API."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gymwire.v1 import environments_pb2 as pb
from gymwire.v1.service_pb2 import StepRequest
from gymwire.wire.spaces import AnySpace
from gymwire.wire.values import Decoder, Encoder
from gymwire_server.worker.apis.driver import Driver
from gymwire_server.worker.digest import Hasher
from gymwire_server.worker.pulse import Pulse, Work
from gymwire_server.worker_protocol import ApiTraits, ResolvedSpec, ShardPlan

_VERSION = re.compile(r"[-_]v(\d{1,9})$")

# Takes the place of an action, for a slot whose episode is over.
AUTORESET = object()


class Api:
    """One way of calling environments, such as Gymnasium's `Env` or PettingZoo's `AECEnv`.

    There is one instance of each subclass, and it holds no state.
    """

    kind: pb.Kind
    label: str
    """How error messages name an environment of this API."""
    registry: Mapping[str, Any]
    """Registrations by id. APIs of one kind share their registry and label."""
    traits: ApiTraits
    driver: Driver[Any]
    can_run_batched = True
    """Built-in environments of this API can run all their slots as one batch of arrays."""
    may_use_global_random = False
    """Even environments from tested packages may draw from `random` and `np.random`."""
    batch_field = ""
    """How error messages name the batch of a `StepRequest`. Empty if the API takes none."""
    checks_batch_values = False
    """`read_batch` checks a batch completely, so its actions need no check slot by slot."""

    steps_ahead = False
    """`step_ahead` is worth calling."""

    # Looking up and building

    def serves(self, spec: ResolvedSpec) -> bool:
        return spec.kind == self.kind

    def look_up(self, env_id: str) -> Any | None:
        """The registration of an id. An id without a version means the latest."""
        registry = self.registry
        if registration := registry.get(env_id) or registry.get(_VERSION.sub(r"-v\1", env_id)):
            return registration
        versions = [registry[known] for known in registry if _VERSION.sub("", known) == env_id]
        return max(versions, key=lambda registration: registration.version or 0, default=None)

    def check_spec(self, spec: ResolvedSpec, registration: Any) -> None:
        """Raises InvalidRequest for options that this API or this registration does not support."""

    def entry_point(self, registration: Any) -> Any:
        """The callable that `build` runs, or its import path."""
        return registration.entry_point

    def build(self, registration: Any, arguments: dict[str, Any], count: int) -> Any:
        """A new instance that holds `count` slots, without the spec's wrappers."""
        raise NotImplementedError

    def autoreset(self, env: Any, asked: int) -> int:
        """The autoreset mode in which the worker runs `env`, if the pool asked for `asked`."""
        return asked

    def check_reseed(self, seed: Any) -> None:
        """Raises InvalidRequest for a seed that cannot come with a restore."""

    # Describing

    def describe(
        self, message: pb.Description, env: Any, registration: Any, arguments: dict[str, Any]
    ) -> None:
        """Fills in the spaces, and whatever else depends on the API."""
        raise NotImplementedError

    def spaces(self, env: Any) -> list[Any]:
        """The spaces that must be equal in all slots of a pool."""
        raise NotImplementedError

    def write_spaces(self, message: pb.Description | pb.SlotSpaces, env: Any) -> None:
        raise NotImplementedError

    def as_built(self, env: Any) -> Any:
        """Is given a new instance. Gives what stands for it in `read_batch`, however it changes later."""
        return env

    def action_spaces(self, env: Any) -> list[AnySpace]:
        """The spaces from which the next step's actions come."""
        raise NotImplementedError

    def named_space(self, env: Any, name: str, path: list[Any]) -> Any:
        """The space that a client knows as `name`. Keys that select it are taken off the front of `path`."""
        return getattr(env, name)

    def possible_agents(self, env: Any) -> list[Any]:
        return []

    # Reading actions

    def has_batch(self, request: StepRequest) -> bool:
        """Whether the request's actions come as one batch that this API takes."""
        return False

    def read_batch(self, request: StepRequest, env: Any, slots: Sequence[int], decoder: Decoder) -> Any:
        """Decodes and checks the batch of actions for `slots`. Raises InvalidRequest."""
        raise NotImplementedError

    def take_rows(self, env: Any, batch: Any, rows: Sequence[int] | slice) -> Any:
        """Some rows of a checked batch, as a batch."""
        raise NotImplementedError

    def split_batch(self, env: Any, batch: Any, count: int, lasts: Iterable[Any]) -> list[Any]:
        """One action for each of `count` instances, whose latest results are `lasts`."""
        raise NotImplementedError

    def read_slot_actions(self, messages: Sequence[pb.SlotAction], decoder: Decoder) -> list[Any]:
        """Decodes actions that come slot by slot. `Driver.check` checks them."""
        return [decoder.value(message.action) for message in messages]

    # Running in another process

    def step_ahead(self, moves: Sequence[tuple[int, Any, Any]], pulse: Pulse) -> Work[float]:
        """Moves several unwrapped instances at once. Their next `step` or `reset` then gives the result.

        Args:
            moves: Each is a slot, its instance, and an action or `AUTORESET`.

        Returns:
            The seconds that they took.
        """
        raise NotImplementedError

    def take_usual_result(self, env: Any) -> Any:
        """The result of `step_ahead`, or None if it needs the full `step`, as after a failure or a change of spaces."""
        raise NotImplementedError

    def outside_use(self, simulator: Any) -> str:
        """A file or a service that it has used where the worker cannot see, and that a replay would use too."""
        return ""

    def changed_variable(self, simulator: Any) -> str:
        """A module or class variable that has changed where the worker cannot see."""
        return ""

    # Writing results

    def writer(self, plan: ShardPlan, env_of: Callable[[int], Any], encoder: Encoder) -> ResultWriter:
        """The writer for one shard. `env_of` gives the environment of a row."""
        raise NotImplementedError


class ResultWriter:
    """Encodes the results of one shard. With `may_pack`, their reader also knows the packed form."""

    def follow_spaces_of(self, env: Any) -> None:
        """Lays the next batches out for this environment's spaces."""

    def write_slot(
        self, message: pb.SlotResult, row: int, result: Any, hasher: Hasher, may_pack: bool
    ) -> None:
        """Encodes one slot's result in its own types, and feeds it to `hasher`."""
        raise NotImplementedError

    def write_batch(self, message: pb.Batch, results: Any, hasher: Hasher, may_pack: bool) -> None:
        """Encodes the `results` of a `Report` as arrays, and feeds those to `hasher`.

        In a list of results, None stands for a slot that has never been reset.
        """
        raise NotImplementedError

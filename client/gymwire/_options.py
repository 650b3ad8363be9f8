"""Options of a pool, and the request that makes one."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import operator
import os
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from gymwire._embedded import Server
from gymwire._remote.failover_log import LogLimits
from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.snapshots import SNAPSHOT_METHODS, SnapshotMethod
from gymwire.wire.tensors import EncodeError
from gymwire.wire.values import ENCODER

Wrapper = str | Callable[..., Any] | tuple[str | Callable[..., Any], Mapping[str, Any]]
EnvKwargs = Mapping[str, Any] | Sequence[Mapping[str, Any]]
AUTORESET: dict[AutoresetMode, env_pb.Autoreset] = {
    AutoresetMode.NEXT_STEP: env_pb.AUTORESET_NEXT_STEP,
    AutoresetMode.SAME_STEP: env_pb.AUTORESET_SAME_STEP,
    AutoresetMode.DISABLED: env_pb.AUTORESET_DISABLED,
}


@dataclass(frozen=True, kw_only=True)
class PoolOptions:
    """How a pool is run. Only `global_seed`, `rebuild_on_reset` and `on_lost` can change its results.

    Attributes:
        process_per_slot: Give each slot its own process, for environments that block or leak.
        shards: Into how many runs of slots to cut the pool on each server. By default, one for each worker.
        recovery: Rebuild slots after a fault by running steps again. Turn it off for an
            environment that affects the outside world.
        failover: Keep checkpoints on the client, to survive the loss of a server.
        on_lost: "raise" gives `EnvLost` for slots that cannot be recovered; "truncate" ends their
            episodes, with `env_lost` in their infos.
        rebuild_on_reset: For environments that are saved by replay, build the simulator anew at each
            reset, so that a snapshot holds only one episode.
        mixed_servers: Use servers even if their snapshot keys or package versions differ.
        snapshot_method: How slots are saved, in place of the server's own choice. "copy" trusts a copy
            without a trial, "full_replay" replays from the very start, and "none" refuses snapshots.
        global_seed: Slot i seeds `random` and `np.random` with `global_seed + i` before it is built.
        max_replay_seconds: For failover, the client keeps requests while the server cannot give it a
            checkpoint. It gives up once they would take this long to run again.
        max_journal_bytes: It also gives up once they take this much memory, for one server.
    """

    process_per_slot: bool = False
    shards: int | None = None
    recovery: bool = True
    failover: bool = True
    on_lost: Literal["raise", "truncate"] = "raise"
    rebuild_on_reset: bool = False
    mixed_servers: bool = False
    snapshot_method: SnapshotMethod | None = None
    global_seed: int | None = None
    max_replay_seconds: float = 600
    max_journal_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        if self.on_lost not in ("raise", "truncate"):
            raise InvalidRequest(f"on_lost must be 'raise' or 'truncate', but is {self.on_lost!r}")
        if self.shards is not None:
            object.__setattr__(self, "shards", positive("shards", self.shards))
        if self.snapshot_method is not None and self.snapshot_method not in SNAPSHOT_METHODS:
            raise InvalidRequest(
                f"snapshot_method must be one of {list(SNAPSHOT_METHODS)}, but is {self.snapshot_method!r}"
            )
        if self.global_seed is not None:
            if not _is_number(self.global_seed, numbers.Integral) or not 0 <= self.global_seed < 2**32:
                raise InvalidRequest(
                    f"global_seed must be an integer from 0 to 2**32 - 1, but is {self.global_seed!r}"
                )
            object.__setattr__(self, "global_seed", int(self.global_seed))
        for name, plain in (("max_replay_seconds", float), ("max_journal_bytes", int)):
            value = getattr(self, name)
            if not _is_number(value, numbers.Real) or not 0 < value < math.inf:
                raise InvalidRequest(f"{name} must be a positive number, but is {value!r}")
            object.__setattr__(self, name, plain(value))

    def _changed(self) -> dict[str, Any]:
        """The options that differ from their defaults. An older client can read a ticket that has no others."""
        defaults = dataclasses.asdict(PoolOptions())
        return {name: value for name, value in dataclasses.asdict(self).items() if value != defaults[name]}

    def _log_limits(self) -> LogLimits | None:
        return LogLimits(self.max_journal_bytes, self.max_replay_seconds) if self.failover else None


def _is_number(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value < 2**31:
        raise InvalidRequest(f"{name} must be a positive integer, but is {value!r}")
    return operator.index(value)


def autoreset_of(mode: AutoresetMode | str) -> env_pb.Autoreset:
    try:
        return AUTORESET[AutoresetMode(mode)]
    except ValueError:
        raise InvalidRequest(
            f"autoreset_mode must be one of {[known.value for known in AUTORESET]}, but is {mode!r}"
        ) from None


def is_native(vectorization_mode: Any) -> bool:
    mode = getattr(vectorization_mode, "value", vectorization_mode)
    if mode not in (None, "sync", "async", "vector_entry_point"):
        raise InvalidRequest(
            f"vectorization_mode must be 'sync', 'async' or 'vector_entry_point', but is {mode!r}"
        )
    return bool(mode == "vector_entry_point")


def misplaced(arguments: Mapping[str, Any]) -> str:
    """A hint for a keyword that went to the environment's constructor, and was probably meant for gymwire."""
    homes = {
        **dict.fromkeys(("token", "tls", "timeout"), "gymwire.connect() takes it"),
        **dict.fromkeys(("num_envs", "autoreset_mode"), "make_vec() takes it"),
        **dict.fromkeys(dataclasses.asdict(PoolOptions()), "pool=PoolOptions() takes it"),
        "vector_kwargs": "make_vec() takes autoreset_mode= itself",
    }
    return "; ".join(f"{name}= went to the environment: {homes[name]}" for name in arguments if name in homes)


def fill_request(
    request: pb.CreatePoolRequest,
    env_id: Any,
    arguments: dict[str, Any],
    env_kwargs: EnvKwargs | None,
    wrappers: Sequence[Wrapper],
    options: PoolOptions,
    local: Server | None,
) -> bool:
    """Completes a request whose kind and size are set. True if the client is to show the environment in a window."""
    spec = request.spec
    if local is not None:
        env_id = local._share_environment(spec.kind, env_id)
        local._share_adapters()
    if not isinstance(env_id, str):
        raise InvalidRequest(
            f"the id must be text, or for an embedded server a class or a function, but is {env_id!r}"
        )
    spec.id, spec.rebuild_on_reset = env_id, options.rebuild_on_reset
    request.process_per_slot, request.no_recovery = options.process_per_slot, not options.recovery
    request.truncate_lost = options.on_lost == "truncate"
    request.snapshot_method = options.snapshot_method or ""
    if options.global_seed is not None:
        request.global_seed = options.global_seed
    request.encoding.shards = request.encoding.zstd = True
    if isinstance(env_kwargs, Mapping):
        arguments = {**arguments, **env_kwargs}
    elif env_kwargs is not None:
        listed = isinstance(env_kwargs, Sized) and len(env_kwargs) == request.num_slots
        if not (listed and all(isinstance(own, Mapping) for own in env_kwargs)):
            raise InvalidRequest(
                f"env_kwargs must be a dict, or one dict for each of the {request.num_slots} slots"
            )
        for own in env_kwargs:
            ENCODER.arguments(request.slot_arguments.add().arguments, _plain(own))
    if isinstance(wrappers, str) or not isinstance(wrappers, Sequence):
        raise InvalidRequest(f"wrappers must be a list, but is {wrappers!r}")
    for wrapper in wrappers:
        _add_wrapper(spec.wrappers.add(), wrapper, local)
    return fill_arguments(spec.arguments, arguments)


def fill_arguments(messages: Any, arguments: Mapping[str, Any]) -> bool:
    """True if they ask for a window, for which the server is to draw frames."""
    human = isinstance(mode := arguments.get("render_mode"), str) and mode == "human"
    plain = _plain(arguments) | ({"render_mode": "rgb_array"} if human else {})
    if plain.get("max_episode_steps") is None:
        plain.pop("max_episode_steps", None)
    for name in plain:
        messages[name].Clear()
    ENCODER.arguments(messages, plain)
    return human


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def plain(name: str, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            # A maze is a file on the client, and travels as its text.
            return _read_text(Path(value)) if name == "maze" else os.fspath(value)
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return np.dtype(value).name
        return value

    return {name: plain(name, value) for name, value in arguments.items()}


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")


def _add_wrapper(message: env_pb.EnvironmentSpec.Wrapper, wrapper: Any, local: Server | None) -> None:
    keywords: Mapping[str, Any] = {}
    if isinstance(wrapper, tuple | list) and len(wrapper) == 2 and isinstance(wrapper[1], Mapping):
        wrapper, keywords = wrapper
    elif isinstance(wrapper, functools.partial) and not wrapper.args:
        wrapper, keywords = wrapper.func, wrapper.keywords
    if not (isinstance(wrapper, str) or callable(wrapper)):
        raise InvalidRequest(
            f"a wrapper is a name, a class or the pair (name, arguments), but this is {wrapper!r}"
        )
    name = wrapper if isinstance(wrapper, str) else getattr(wrapper, "__name__", "")
    by_name = isinstance(wrapper, str) or getattr(gymnasium.wrappers, name, None) is wrapper
    if by_name or local is None:
        if not by_name and not isinstance(wrapper, type):
            raise InvalidRequest(
                f"a remote server takes wrappers by name, as ('FrameStackObservation', {{...}}), not {wrapper!r}"
            )
        try:
            message.name = name if by_name else f"{wrapper.__module__}:{name}"
            ENCODER.arguments(message.arguments, _plain(keywords))
            return
        except EncodeError:
            if local is None or isinstance(wrapper, str):
                raise
            message.Clear()
    message.name = local._share_wrapper(wrapper, keywords)

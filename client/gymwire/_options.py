"""Options of a pool, and the request that makes one."""

from __future__ import annotations

import codecs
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
    """How a pool is run. Only `python`, `global_seed`, `rebuild_on_reset` and `on_lost` can change its results.

    Attributes:
        process_per_slot: Give each slot its own process, for environments that crash or leak.
        thread_per_slot: Give each slot its own thread, so that slots which block on tools or on the network
            all wait at the same time. Environments with `async def` methods do so without it.
        wait_seconds: If the servers have no room for the pool, wait this long for some. It may be `math.inf`.
        shards: The number of groups that the slots on each server are split into. By default, one for
            each worker.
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
        max_replay_seconds: For failover, the client logs its requests while the server cannot give it a
            checkpoint. It drops the log once replaying it would take this long.
        max_journal_bytes: The client also drops a server's log once it takes this much memory.
        python: Another interpreter to run the environments in, which needs only NumPy, and `gym` or
            `gymnasium`. Only for an embedded server; on any other, the operator names it in a preset.

    Raises:
        InvalidRequest: An option is invalid. The message names it.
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
    python: str | os.PathLike[str] | None = None
    thread_per_slot: bool = False
    wait_seconds: float = 0

    def __post_init__(self) -> None:
        if self.on_lost not in ("raise", "truncate"):
            raise InvalidRequest(f"on_lost must be 'raise' or 'truncate', but is {self.on_lost!r}")
        if self.python is not None:
            if not self.python or not isinstance(self.python, str | os.PathLike):
                raise InvalidRequest(f"python must be the path of an interpreter, but is {self.python!r}")
            object.__setattr__(self, "python", os.fspath(self.python))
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
        if not _is_number(self.wait_seconds, numbers.Real) or not self.wait_seconds >= 0:
            raise InvalidRequest(
                f"wait_seconds must be a number that is not negative, but is {self.wait_seconds!r}"
            )
        object.__setattr__(self, "wait_seconds", float(self.wait_seconds))
        for name, convert in (("max_replay_seconds", float), ("max_journal_bytes", int)):
            value = getattr(self, name)
            if not _is_number(value, numbers.Real) or not 0 < value < math.inf:
                raise InvalidRequest(f"{name} must be a positive number, but is {value!r}")
            object.__setattr__(self, name, convert(value))

    def _changed(self) -> dict[str, Any]:
        """The options that differ from their defaults.

        A ticket holds only these, so that an older client can read it unless it uses a newer option.
        """
        defaults = dataclasses.asdict(PoolOptions())
        return {name: value for name, value in dataclasses.asdict(self).items() if value != defaults[name]}

    def _log_limits(self) -> LogLimits | None:
        return LogLimits(self.max_journal_bytes, self.max_replay_seconds) if self.failover else None


def _is_number(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def positive(name: str, value: Any) -> int:
    """Returns `value` as an int, or raises `InvalidRequest` unless it is a positive 32-bit integer."""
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
    """Whether `vectorization_mode` asks for the environment's own vector implementation."""
    mode = getattr(vectorization_mode, "value", vectorization_mode)
    if mode not in (None, "sync", "async", "vector_entry_point"):
        raise InvalidRequest(
            f"vectorization_mode must be 'sync', 'async' or 'vector_entry_point', but is {mode!r}"
        )
    return bool(mode == "vector_entry_point")


def misplaced(arguments: Mapping[str, Any]) -> str:
    """Returns a hint about constructor arguments that were probably meant for gymwire, or an empty string."""
    hints = {
        **dict.fromkeys(("token", "tls", "timeout", "transport"), "gymwire.connect() takes it"),
        **dict.fromkeys(("num_envs", "autoreset_mode"), "make_vec() takes it"),
        **dict.fromkeys(dataclasses.asdict(PoolOptions()), "pool=PoolOptions() takes it"),
        "vector_kwargs": "make_vec() takes autoreset_mode= itself",
    }
    return "; ".join(f"{name}= went to the environment: {hints[name]}" for name in arguments if name in hints)


def fill_request(
    request: pb.CreatePoolRequest,
    env_id: Any,
    arguments: dict[str, Any],
    env_kwargs: EnvKwargs | None,
    wrappers: Sequence[Wrapper],
    options: PoolOptions,
    local: Server | None,
) -> bool:
    """Fills in a request to create a pool.

    Args:
        request: Its kind and number of slots must be set already.
        env_id: An id or, for an embedded server, a class or a function.
        arguments: Constructor arguments for every slot.
        env_kwargs: More of them: one dict for all slots, or a dict for each.
        wrappers: The wrappers to apply on the server.
        options: How the pool is run.
        local: The embedded server, or None for a remote one.

    Returns:
        Whether the client should show the environment in a window.

    Raises:
        InvalidRequest: An argument is invalid or cannot be sent.
    """
    spec = request.spec
    if options.python is not None:
        if local is None:
            raise InvalidRequest(
                "only an embedded server lets a client choose an interpreter. "
                "On any other, its operator sets `python` in a preset"
            )
        env_id = local._share_guest(spec.kind, env_id, os.fspath(options.python))
    elif local is not None:
        env_id = local._share_environment(spec.kind, env_id)
        local._share_adapters()
    if callable(env_id):
        raise InvalidRequest(
            f"{getattr(env_id, '__name__', 'it')} is a class or a function, and only an embedded server can be "
            "sent one. Register it in a module, start the server with --import, and give its id"
        )
    if not isinstance(env_id, str):
        raise InvalidRequest(
            f"the id must be text, or for an embedded server a class or a function, but is {env_id!r}"
        )
    spec.id = env_id
    spec.rebuild_on_reset = options.rebuild_on_reset
    request.process_per_slot = options.process_per_slot
    request.thread_per_slot = options.thread_per_slot
    request.checkpoints_in_replies = options.failover
    request.failure_records = True
    request.no_recovery = not options.recovery
    request.truncate_lost = options.on_lost == "truncate"
    request.snapshot_method = options.snapshot_method or ""
    if options.global_seed is not None:
        request.global_seed = options.global_seed
    request.encoding.shards = request.encoding.zstd = True
    if isinstance(env_kwargs, Mapping):
        arguments = {**arguments, **env_kwargs}
    elif env_kwargs is not None:
        has_one_per_slot = isinstance(env_kwargs, Sized) and len(env_kwargs) == request.num_slots
        if not (has_one_per_slot and all(isinstance(kwargs, Mapping) for kwargs in env_kwargs)):
            raise InvalidRequest(
                f"env_kwargs must be a dict, or one dict for each of the {request.num_slots} slots"
            )
        for slot_kwargs in env_kwargs:
            ENCODER.arguments(request.slot_arguments.add().arguments, _plain(slot_kwargs))
    if isinstance(wrappers, str) or not isinstance(wrappers, Sequence):
        raise InvalidRequest(f"wrappers must be a list, but is {wrappers!r}")
    for wrapper in wrappers:
        _add_wrapper(spec.wrappers.add(), wrapper, local)
    return fill_arguments(spec.arguments, arguments)


def fill_arguments(messages: Any, arguments: Mapping[str, Any]) -> bool:
    """Writes constructor arguments into the map field `messages`, and returns whether they ask for a window.

    `render_mode="human"` is sent as "rgb_array", because the window opens on the client.
    """
    render_mode = arguments.get("render_mode")
    wants_window = isinstance(render_mode, str) and render_mode == "human"
    plain = _plain(arguments)
    if wants_window:
        plain["render_mode"] = "rgb_array"
    if plain.get("max_episode_steps") is None:
        plain.pop("max_episode_steps", None)
    for name in plain:
        messages[name].Clear()
    ENCODER.arguments(messages, plain)
    return wants_window


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces paths and dtypes, which cannot be sent, with text."""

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
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _add_wrapper(message: env_pb.EnvironmentSpec.Wrapper, wrapper: Any, local: Server | None) -> None:
    """Sends a wrapper by name where that is possible, and otherwise pickles it for the embedded server."""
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
                "only an embedded server can be sent a function. Any other takes wrappers by name, "
                f"as ('FrameStackObservation', {{...}}), not {wrapper!r}"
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

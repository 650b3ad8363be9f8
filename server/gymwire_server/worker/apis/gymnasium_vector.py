"""Gymnasium's `VectorEnv`, from a `vector_entry_point`: one instance holds all slots of a pool."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.batches import Columns
from gymwire.wire.timesteps import Timestep
from gymwire.wire.values import Encoder
from gymwire_server.worker.apis.base import ResultWriter
from gymwire_server.worker.apis.driver import Driver
from gymwire_server.worker.apis.gymnasium_env import GymnasiumApi, GymnasiumDriver, write_columns
from gymwire_server.worker.digest import Hasher
from gymwire_server.worker_protocol import ApiTraits, ResolvedSpec, ShardPlan


class NativeVectorDriver(GymnasiumDriver):
    """Drives the whole vector as one environment, which resets its own slots and so is never over."""

    def is_over(self, result: Timestep) -> bool:
        return False

    def as_step(self, fresh: Timestep, lost: bool = False) -> Timestep:
        leaf = fresh.observation
        while not isinstance(leaf, np.ndarray):
            leaf = next(iter(leaf.values() if isinstance(leaf, dict) else leaf))
        flags = np.full(len(leaf), lost)
        info = {"env_lost": flags, "_env_lost": flags} if lost else fresh.info
        return Timestep(fresh.observation, np.zeros(len(leaf)), np.zeros(len(leaf), bool), flags, info)

    def after_loss(self, env: Any, fresh: Timestep) -> Timestep:
        return self.as_step(fresh, lost=True)

    def to_data(self, result: Timestep) -> list[Any]:
        return [result.observation, result.info]

    # Vector environments have no `get_wrapper_attr` or `set_wrapper_attr`.
    get = Driver.get
    set = Driver.set


class NativeVectorWriter(ResultWriter):
    """The front never asks for a vector's results slot by slot."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def write_batch(self, message: pb.Batch, results: Any, hasher: Hasher, may_pack: bool) -> None:
        result = results[0] or Timestep(None, None, None, None, {})
        columns = Columns(result.observation)
        if result.reward is not None:
            columns.rewards = np.asarray(result.reward)
            columns.terminated = np.asarray(result.terminated)
            columns.truncated = np.asarray(result.truncated)
        write_columns(message.columns, columns, self._encoder, hasher)
        self._encoder.info(message.columns.native_infos, result.info)


class NativeVectorApi(GymnasiumApi):
    traits = ApiTraits(is_indivisible=True)
    driver = NativeVectorDriver()

    def serves(self, spec: ResolvedSpec) -> bool:
        return spec.kind == self.kind and spec.native_vector

    def check_spec(self, spec: ResolvedSpec, registration: Any) -> None:
        mode = "vectorization_mode='vector_entry_point'"
        if spec.wrappers:
            raise InvalidRequest(f"a native vector ({mode}, or EnvPool) takes no wrappers")
        if registration.vector_entry_point is None:
            raise InvalidRequest(
                f"{registration.id} has no vector_entry_point, so it cannot be made with {mode}"
            )

    def entry_point(self, registration: Any) -> Any:
        return registration.vector_entry_point

    def build(self, registration: Any, arguments: dict[str, Any], count: int) -> Any:
        return gymnasium.make_vec(registration, count, "vector_entry_point", **arguments)

    def autoreset(self, env: Any, asked: int) -> int:
        if env.metadata.get("autoreset_mode") is AutoresetMode.NEXT_STEP:
            return pb.AUTORESET_NEXT_STEP
        return pb.AUTORESET_NONE

    def check_reseed(self, seed: Any) -> None:
        if not isinstance(seed, int | None):
            raise InvalidRequest("a native vector environment is reseeded with one seed, not a list")

    def named_space(self, env: Any, name: str, path: list[Any]) -> Any:
        return getattr(env, f"single_{name}")

    def as_built(self, env: Any) -> Any:
        return SimpleNamespace(single_action_space=env.single_action_space)

    def split_batch(self, env: Any, batch: Any, count: int, lasts: Iterable[Any]) -> list[Any]:
        """The one instance takes the whole batch as its action."""
        return [batch] * count

    def writer(self, plan: ShardPlan, env_of: Callable[[int], Any], encoder: Encoder) -> ResultWriter:
        return NativeVectorWriter(encoder)

"""Gymnasium's `Env`: one agent in one environment."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from gymwire.v1 import environments_pb2 as pb
from gymwire.v1.service_pb2 import StepRequest
from gymwire.v1.values_pb2 import Space
from gymwire.wire.actions import check_action, check_batch, split_batch, take_rows
from gymwire.wire.batches import Columns, stack
from gymwire.wire.infos import encode_infos
from gymwire.wire.json_space import Json
from gymwire.wire.packed import ColumnPacker, pack_timestep, pack_values
from gymwire.wire.spaces import AnySpace, SpaceCodec
from gymwire.wire.timesteps import Timestep, encode_timestep
from gymwire.wire.values import DECODER, ENCODER, Decoder, Encoder
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.worker.apis import mistakes
from gymwire_server.worker.apis.base import Api, ResultWriter
from gymwire_server.worker.apis.driver import Driver, sample_action
from gymwire_server.worker.apis.rewards import no_reward_like, reward_space_of, stack_rewards
from gymwire_server.worker.bridges.building import with_bridge
from gymwire_server.worker.bridges.openenv_env import OpenEnvBridge
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker_protocol import ApiTraits, ResolvedSpec, ShardPlan

# The observation of a slot that has none, which is sent as zeros. None cannot serve: an environment may
# return None by mistake, and that must be an error.
NO_OBSERVATION = object()
_NO_TIMESTEP = Timestep(NO_OBSERVATION, None, None, None, {})


class GymnasiumDriver(Driver[Timestep]):
    def reset(self, env: Any, seed: Any, options: Any) -> Timestep:
        try:
            result = env.reset(seed=seed, options=options)
        except BaseException as error:
            _check_next_reset(env)
            if isinstance(error, Exception):
                mistakes.explain(error, mistakes.RESET_FORM, mistakes.wrong_reset, length=2)
            raise
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise mistakes.wrong_reset(result)
        observation, info = result
        return Timestep(observation, None, None, None, info)

    def step(self, env: Any, action: Any) -> Timestep:
        try:
            result = env.step(action)
        except Exception as error:
            mistakes.explain(error, mistakes.STEP_FORM, mistakes.wrong_step, length=5)
            raise
        if type(result) is tuple and len(result) == 5:
            return tuple.__new__(Timestep, result)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise mistakes.wrong_step(result)
        return Timestep._make(result)

    def check(self, env: Any, last: Timestep | None, action: Any, name: str) -> None:
        space, subject = env.action_space, f"the action{name}"
        if type(space) is not Json:
            check_action(space, action, subject)
            return
        space.check(action, subject)
        if check_own_rules := _own_action_check(env):
            check_own_rules(action, subject)

    def random_action(self, env: Any, last: Timestep, generator: np.random.Generator) -> Any:
        return sample_action(env.action_space, last.observation, last.info, generator)

    def is_over(self, result: Timestep) -> bool:
        return bool(result.terminated or result.truncated)

    def digest_fields(self, result: Timestep) -> Any:
        return result[:4]

    def view(self, result: Timestep, infos: bool = True) -> Timestep:
        return Timestep(result.observation, None, None, None, result.info if infos else {})

    def as_step(self, fresh: Timestep, lost: bool = False) -> Timestep:
        return Timestep(fresh.observation, 0.0, False, lost, {"env_lost": True} if lost else fresh.info)

    def after_autoreset(self, final: Timestep, fresh: Timestep) -> Timestep:
        return Timestep(fresh.observation, no_reward_like(final.reward), False, False, fresh.info)

    def after_loss(self, env: Any, fresh: Timestep) -> Timestep:
        result, space = self.as_step(fresh, lost=True), reward_space_of(env)
        return result if space is None else result._replace(reward=np.zeros(space.shape, space.dtype))

    def with_final(self, final: Timestep, fresh: Timestep) -> Timestep:
        info = {"final_obs": final.observation, "final_info": final.info, **fresh.info}
        return final._replace(observation=fresh.observation, info=info)

    def with_observation(self, last: Timestep, observation: Any) -> Timestep:
        return last._replace(observation=observation)

    def to_data(self, result: Timestep) -> list[Any]:
        no_reward = no_reward_like(result.reward)
        # An autoreset after a restore must still know the shape of a vector reward.
        return [result.observation, result.info, *([no_reward] if np.ndim(no_reward) else [])]

    def from_data(self, data: Any) -> Timestep:
        observation, info, *rest = data
        (reward,) = rest or [None]
        return Timestep(observation, reward, None, None, dict(info))

    def get(self, env: Any, name: str) -> Any:
        return env.get_wrapper_attr(name)

    def set(self, env: Any, name: str, value: Any) -> None:
        env.set_wrapper_attr(name, value)


class GymnasiumWriter(ResultWriter):
    def __init__(self, env: Any, encoder: Encoder) -> None:
        self._space, self._reward_space = env.observation_space, reward_space_of(env)
        self._encoder = encoder
        self._packer = ColumnPacker()

    def follow_spaces_of(self, env: Any) -> None:
        self._space = env.observation_space

    def write_slot(
        self, message: pb.SlotResult, row: int, result: Timestep, hasher: Hasher, may_pack: bool
    ) -> None:
        feed(hasher, GymnasiumApi.driver.digest_fields(result))
        if not (may_pack and pack_timestep(message, result)):
            encode_timestep(message.timestep, result, self._encoder)

    def write_batch(self, message: pb.Batch, results: Any, hasher: Hasher, may_pack: bool) -> None:
        infos: Sequence[Any]
        if isinstance(results, Columns):
            columns, infos = results, ()
        else:
            columns, infos = stack_timesteps(self._space, results, self._reward_space)
        feed_columns(hasher, columns)
        if may_pack and not columns.infos and self._packer.pack(message.columns, columns, infos):
            return
        if (
            may_pack
            and type(columns.observations) is list
            and pack_values(message.columns, columns.observations)
        ):
            columns.encode_outcomes(message.columns, self._encoder)
        else:
            columns.encode(message.columns, self._encoder)
        encode_infos(message.columns.infos, infos, self._encoder)


def write_timesteps(
    message: pb.Columns, space: AnySpace, timesteps: list[Any], encoder: Encoder, hasher: Hasher
) -> None:
    """Stacks one agent's timesteps into columns, and encodes those."""
    columns, infos = stack_timesteps(space, timesteps)
    write_columns(message, columns, encoder, hasher)
    encode_infos(message.infos, infos, encoder)


def stack_timesteps(
    space: AnySpace, timesteps: list[Any], reward_space: Box | None = None
) -> tuple[Columns, Sequence[Any]]:
    """Gives the columns, and beside them one info for each row."""
    filled = [timestep or _NO_TIMESTEP for timestep in timesteps]
    observations, rewards, terminated, truncated, infos = zip(*filled, strict=True)
    columns = Columns(stack(space, observations, NO_OBSERVATION))
    if terminated[0] is not None:
        count = len(timesteps)
        columns.rewards = stack_rewards(rewards, reward_space)
        columns.terminated = np.fromiter(terminated, np.bool_, count)
        columns.truncated = np.fromiter(truncated, np.bool_, count)
    return columns, infos


def write_columns(message: pb.Columns, columns: Columns, encoder: Encoder, hasher: Hasher) -> None:
    columns.encode(message, encoder)
    feed_columns(hasher, columns)


def feed_columns(hasher: Hasher, columns: Columns) -> None:
    feed(hasher, (columns.observations, columns.rewards, columns.terminated, columns.truncated))


class GymnasiumApi(Api):
    kind = pb.KIND_SINGLE_AGENT
    label = "a single-agent environment (make, make_vec)"
    registry = gymnasium.registry
    traits = ApiTraits()
    driver = GymnasiumDriver()
    batch_field = "a batch in actions"
    checks_batch_values = True

    def serves(self, spec: ResolvedSpec) -> bool:
        return spec.kind == self.kind and not spec.native_vector

    def build(self, registration: Any, arguments: dict[str, Any], count: int) -> Any:
        return gymnasium.make(with_bridge(registration, self.kind), **arguments)

    def describe(
        self, message: pb.Description, env: Any, registration: Any, arguments: dict[str, Any]
    ) -> None:
        self.write_spaces(message, env)
        ENCODER.info(message.registration, _registration_fields(registration, arguments))

    def spaces(self, env: Any) -> list[Any]:
        return [env.observation_space, env.action_space]

    def write_spaces(self, message: pb.Description | pb.SlotSpaces, env: Any) -> None:
        for name in ("observation_space", "action_space"):
            space = self.named_space(env, name, [])
            SpaceCodec.encode(getattr(message, name), space, ENCODER)

    def as_built(self, env: Any) -> Any:
        # All shards must check a batch against the same space, or some would step and others refuse.
        message = Space()
        SpaceCodec.encode(message, env.action_space, ENCODER)
        return SimpleNamespace(
            action_space=SpaceCodec(DECODER).decode(message),
            check_own_rules=_own_action_check(env),
        )

    def action_spaces(self, env: Any) -> list[AnySpace]:
        return [env.action_space]

    def has_batch(self, request: StepRequest) -> bool:
        return request.HasField("actions")

    def read_batch(self, request: StepRequest, env: Any, slots: Sequence[int], decoder: Decoder) -> Any:
        batch = decoder.value(request.actions)
        space = self.named_space(env, "action_space", [])
        check_batch(space, batch, len(slots), lambda row: f"the action of slot {slots[row]}")
        if type(space) is Json and (check_own_rules := getattr(env, "check_own_rules", None)):
            for slot, action in zip(slots, split_batch(space, batch, len(slots)), strict=True):
                check_own_rules(action, f"the action of slot {slot}")
        return batch

    def take_rows(self, env: Any, batch: Any, rows: Sequence[int] | slice) -> Any:
        return take_rows(env.action_space, batch, rows)

    def split_batch(self, env: Any, batch: Any, count: int, lasts: Iterable[Any]) -> list[Any]:
        return split_batch(env.action_space, batch, count)

    def writer(self, plan: ShardPlan, env_of: Callable[[int], Any], encoder: Encoder) -> ResultWriter:
        return GymnasiumWriter(env_of(0), encoder)


def _check_next_reset(env: Any) -> None:
    """Gymnasium's checker compares the first step with the first reset, and raises if that reset gave nothing."""
    for layer in all_layers(env):
        if isinstance(layer, gymnasium.wrappers.PassiveEnvChecker) and not layer.checked_step:
            lacks_results = "_previous_data" in vars(layer) and layer._previous_data is None
            if lacks_results:
                layer.checked_reset = False


def _own_action_check(env: Any) -> Callable[[Any, str], None] | None:
    """The check of an OpenEnv class's actions, unless a wrapper with a space of its own changes them first."""
    core = getattr(env, "unwrapped", None)
    if isinstance(core, OpenEnvBridge) and core.action_space is env.action_space:
        return core.action_type.check
    return None


def _registration_fields(registration: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """What the client puts in its `env.spec`."""
    keywords = dict(arguments)
    limit = keywords.pop("max_episode_steps", None) or registration.max_episode_steps
    keywords.pop("disable_env_checker", None)
    return {
        "max_episode_steps": None if limit == -1 else limit,
        "reward_threshold": registration.reward_threshold,
        "nondeterministic": registration.nondeterministic,
        "kwargs": registration.kwargs | keywords,
    }

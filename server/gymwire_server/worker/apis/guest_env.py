"""An environment of `gym` or `gymnasium` that runs in another interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from gymnasium.envs.registration import EnvSpec

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.timesteps import Timestep
from gymwire_guest.channel import pack, unpack
from gymwire_server.guest.env import GuestEnv
from gymwire_server.guest.process import find_python
from gymwire_server.snapshot_methods.layers import wrappers_of
from gymwire_server.worker.apis.base import AUTORESET
from gymwire_server.worker.apis.gymnasium_env import GymnasiumApi
from gymwire_server.worker.pulse import Pulse, Work
from gymwire_server.worker_protocol import Interpreter, ResolvedSpec


@dataclass(frozen=True)
class GuestRegistration:
    """Stands in for a registration that only the guest has."""

    id: str
    interpreter: Interpreter
    entry_point: Any = GuestEnv
    kwargs: dict[str, Any] = field(default_factory=dict)


class GuestApi(GymnasiumApi):
    can_run_batched = False
    steps_ahead = True

    def serves(self, spec: ResolvedSpec) -> bool:
        return spec.interpreter is not None

    def check_spec(self, spec: ResolvedSpec, registration: Any) -> None:
        if spec.kind != self.kind or spec.native_vector or spec.rebuild_on_reset:
            raise InvalidRequest(
                "another interpreter serves only single-agent environments, "
                "without vector_entry_point or rebuild_on_reset"
            )
        try:
            find_python(registration.interpreter.python)
        except ValueError as error:
            raise InvalidRequest(str(error)) from None

    def build(self, registration: Any, arguments: dict[str, Any], count: int) -> Any:
        return GuestEnv(registration.interpreter, registration.id, arguments)

    def describe(
        self, message: pb.Description, env: Any, registration: Any, arguments: dict[str, Any]
    ) -> None:
        facts = dict(env.unwrapped.facts)
        names = ("max_episode_steps", "reward_threshold", "nondeterministic", "kwargs")
        super().describe(
            message, env, EnvSpec("Guest-v0", **{name: facts[name] for name in names}), arguments
        )
        message.versions.update(facts["versions"])

    def step_ahead(self, moves: Sequence[tuple[int, Any, Any]], pulse: Pulse) -> Work[float]:
        """One message for all slots, since a message for each would take longer than a cheap step."""
        requests = [
            (env.number,) if action is AUTORESET else (env.number, pack(action)) for _, env, action in moves
        ]
        done, seconds = 0, 0.0

        def on_progress(position: int) -> None:
            pulse.beat(moves[done + position][0])

        while done < len(moves):
            slot, env, _ = moves[done]
            yield from pulse.enter(slot)
            started = perf_counter()
            for outcome in env.guest.step_many(requests[done:], on_progress):
                moves[done][1].next_outcome = outcome
                done += 1
            seconds += perf_counter() - started
        return seconds

    def take_usual_result(self, env: Any) -> Timestep | None:
        result, failure, outside_use = env.next_outcome
        if failure is not None or outside_use:
            return None
        observation, reward, terminated, truncated, info, spaces = result
        if spaces is not None or type(terminated) is not bool or type(truncated) is not bool:
            return None
        env.next_outcome = None
        fields = unpack(observation), unpack(reward), terminated, truncated, unpack(info) if info else info
        return tuple.__new__(Timestep, fields)

    def outside_use(self, simulator: Any) -> str:
        return str(simulator.outside_use)

    def changed_variable(self, simulator: Any) -> str:
        return str(simulator.changed_variable())


def guest_holding(env: Any, name: str) -> GuestEnv | None:
    """The guest's environment, if the attribute is to be found there and not on a wrapper in the worker."""
    simulator = getattr(env, "unwrapped", None)
    if not isinstance(simulator, GuestEnv):
        return None
    first = name.partition(".")[0]
    is_on_wrapper = any(
        first in vars(wrapper) or (hasattr(type(wrapper), first) and not hasattr(GuestEnv, first))
        for wrapper in wrappers_of(env)
    )
    return None if is_on_wrapper or first in ("observation_space", "action_space") else simulator

"""The ids of the built-in environments."""

from typing import Any

import gymnasium
import pettingzoo

_GO_RIGHT_STEPS = 500

BATCHED_GAME = "gymwire/Signaling-v0"
BATCHED_ENVS: dict[str, tuple[str, dict[str, Any]]] = {
    "gymwire/TMaze-v0": ("TMaze", {}),
    "gymwire/GridMaze-v0": ("GridMaze", {}),
    "gymwire/GoRight-v0": ("GoRight", {"max_episode_steps": _GO_RIGHT_STEPS}),
    "gymwire/GoRight10-v0": ("GoRight", {"max_episode_steps": _GO_RIGHT_STEPS, "kwargs": {"num_lights": 10}}),
    "gymwire/DoubleGoRight-v0": ("DoubleGoRight", {"max_episode_steps": _GO_RIGHT_STEPS}),
    "gymwire/SignalingSolo-v0": ("SignalingSolo", {}),
}


def register_all() -> None:
    for env_id, (name, settings) in BATCHED_ENVS.items():
        gymnasium.register(
            env_id, f"gymwire_envs:{name}", vector_entry_point=f"gymwire_envs.vector:{name}Vector", **settings
        )
    for name in ("MaskedCartPole", "FlickeringCartPole"):
        gymnasium.register(
            f"gymwire/{name}-v0", f"gymwire_envs:{name}", max_episode_steps=500, reward_threshold=475.0
        )
    pettingzoo.register("parallel", BATCHED_GAME, "gymwire_envs:Signaling")
    pettingzoo.register("aec", "gymwire/SignalingTurns-v0", "gymwire_envs:SignalingTurns")

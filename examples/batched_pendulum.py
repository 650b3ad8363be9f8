"""A pendulum written for a whole batch in NumPy. The server gives it subsets, snapshots and rollouts.

The physics are those of Gymnasium's Pendulum-v1. Serve it with `gymwire serve --import batched_pendulum.py`,
or run this file.
"""

import numpy as np
from gymnasium.spaces import Box

import gymwire
from gymwire_envs import Dynamics, Field, State, register_batched

SECONDS, MAX_SPEED, MAX_TORQUE = 0.05, 8.0, 2.0


class Pendulum(Dynamics):
    observation_space = Box(-MAX_SPEED, MAX_SPEED, (3,))
    action_space = Box(-MAX_TORQUE, MAX_TORQUE, (1,))

    def __init__(self, gravity: float = 10.0) -> None:
        self.gravity = gravity
        self.fields = {"angle": Field(np.float64), "speed": Field(np.float64)}

    def start(self, state: State) -> None:
        draws = 2 * self.uniform(state, 2) - 1
        state["angle"], state["speed"] = np.pi * draws[:, 0], draws[:, 1]

    def advance(self, state: State, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angle, speed = state["angle"], state["speed"]
        torque = np.clip(actions[:, 0], -MAX_TORQUE, MAX_TORQUE)
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = from_upright**2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = speed + (1.5 * self.gravity * np.sin(angle) + 3 * torque) * SECONDS
        state["speed"] = np.clip(speed, -MAX_SPEED, MAX_SPEED)
        state["angle"] = angle + state["speed"] * SECONDS
        return -cost, np.zeros(len(cost), bool)

    def observe(self, state: State) -> np.ndarray:
        return np.stack([np.cos(state["angle"]), np.sin(state["angle"]), state["speed"]], axis=1)


register_batched("BatchedPendulum-v0", Pendulum, max_episode_steps=200)

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with gymwire.make_vec("BatchedPendulum-v0", 4096) as envs:
        envs.reset(seed=0)
        # Try 1,000 plans from the state of slot 0, and then play the best one in that slot alone.
        plans = rng.uniform(-MAX_TORQUE, MAX_TORQUE, (1000, 30, 1)).astype(np.float32)
        returns = envs.rollout(envs.snapshot([0]), plans).rewards.sum(axis=1)
        rewards = []
        for action in plans[returns.argmax()]:
            envs.send(action[None], [0])
            rewards.append(envs.recv()[1][0])
    print(f"mean plan: {returns.mean():.2f}")
    print(f"best plan: {returns.max():.2f}")
    print(f"played: {np.sum(rewards):.2f}")

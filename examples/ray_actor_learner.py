"""An actor-learner job: Ray actors play CartPole in remote pools, and the driver improves their policy.

Ray runs the actors, and gymwire the environments, so each side can be sized by itself. The actors get a
pickled `Client` and make their own pools. The policy is logistic, and is trained by REINFORCE.
"""

import contextlib
import os
import site
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import gymwire

# Ray reads these as it is imported. The second keeps it on loopback, on Linux too.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

ACTORS, SLOTS = 2, 16
MAX_UPDATES, SOLVED = 20, 475
STEP_SIZE, DISCOUNT = 1.0, 0.99
SCALE = np.array([1.0, 0.5, 0.1, 0.5])  # the usual size of each entry of an observation


@ray.remote
class Actor:
    def __init__(self, client: gymwire.Client, seed: int) -> None:
        self.envs = client.make_vec("CartPole-v1", SLOTS)
        self.envs.reset(seed=seed)
        self.rng = np.random.default_rng(seed)

    def play(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Plays an episode in each slot. Gives rewards and log-probability gradients, by [step, slot]."""
        observations, _ = self.envs.reset()
        playing, rewards, gradients = np.ones(SLOTS, bool), [], []
        while playing.any():
            features = observations / SCALE
            chance_of_right = 1 / (1 + np.exp(-features @ weights))
            actions = (self.rng.random(SLOTS) < chance_of_right).astype(np.int64)
            observations, reward, terminated, truncated, _ = self.envs.step(actions)
            rewards.append(playing * reward)
            gradients.append((playing * (actions - chance_of_right))[:, None] * features)
            playing &= ~(terminated | truncated)
        return np.array(rewards), np.array(gradients)

    def close(self) -> None:
        self.envs.close()


def policy_gradient(rewards: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Weighs each action by how much better its episode went on than the others did from the same step."""
    total, returns = np.zeros(gradients.shape[-1]), np.zeros(SLOTS)
    for reward, gradient in zip(rewards[::-1], gradients[::-1], strict=True):
        returns = reward + DISCOUNT * returns
        # CartPole pays at every step, so a slot without a reward has finished.
        total += (returns - returns[reward > 0].mean()) @ gradient
    return total


def train(client: gymwire.Client) -> None:
    actors = [Actor.remote(client, seed=number * SLOTS) for number in range(ACTORS)]
    weights = np.zeros(len(SCALE))
    for update in range(1, MAX_UPDATES + 1):
        batches = ray.get([actor.play.remote(weights) for actor in actors])
        mean_return = np.mean([rewards.sum(axis=0) for rewards, _ in batches])
        print(f"update {update:2}: mean return {mean_return:.0f}", flush=True)
        if mean_return >= SOLVED:
            break
        direction = sum(policy_gradient(*batch) for batch in batches)
        weights = weights + STEP_SIZE * direction / np.linalg.norm(direction)
    ray.get([actor.close.remote() for actor in actors])


def start_local_ray(stack: contextlib.ExitStack) -> None:
    """Starts a Ray that talks to nothing outside this machine, until the stack closes."""
    # Even with usage reporting off, Ray asks the clouds' metadata addresses where it runs, unless the home
    # folder has a cluster file. So its processes get a home with an empty one.
    home = stack.enter_context(tempfile.TemporaryDirectory())
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    with mock.patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
        stack.enter_context(
            ray.init("local", num_cpus=ACTORS, include_dashboard=False, object_store_memory=2**27)
        )


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        # A client with no address would start an embedded server in each actor. These share one.
        address = os.environ.get("GYMWIRE_ADDRESS") or stack.enter_context(gymwire.serve()).address
        start_local_ray(stack)
        train(gymwire.connect(address))

"""RLlib's PPO learns CartPole. Its env runner steps one remote pool."""

import contextlib
import os

# Importing this first sets the variables that keep Ray on loopback.
from ray_actor_learner import start_local_ray

# isort: split
from ray.rllib.algorithms.ppo import PPOConfig

import gymwire

SLOTS = 16
MAX_ITERATIONS, GOOD_RETURN = 30, 200


def train(address: str) -> None:
    config = (
        PPOConfig()
        # The part before the colon has each of Ray's processes import gymwire, which registers the id.
        .environment("gymwire:gymwire/Remote-v0", env_config={"env_id": "CartPole-v1", "address": address})
        .env_runners(
            num_env_runners=1, num_envs_per_env_runner=SLOTS, gym_env_vectorize_mode="vector_entry_point"
        )
        .training(train_batch_size_per_learner=4000, minibatch_size=256, num_epochs=6, lr=1e-3)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
        .reporting(metrics_num_episodes_for_smoothing=20)
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    try:
        for iteration in range(1, MAX_ITERATIONS + 1):
            mean_return = algorithm.train()["env_runners"]["episode_return_mean"]
            print(f"iteration {iteration:2}: mean return {mean_return:.0f}", flush=True)
            if mean_return >= GOOD_RETURN:
                break
    finally:
        algorithm.stop()


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        # With no address, each env runner would start an embedded server of its own.
        address = os.environ.get("GYMWIRE_ADDRESS") or stack.enter_context(gymwire.serve()).address
        start_local_ray(stack)
        train(address)

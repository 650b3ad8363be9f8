"""Stable-Baselines3's PPO solves CartPole, with the environments on a server."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor

from gymwire.sb3 import RemoteVecEnv

SLOTS = 32
STEPS, TEST_EPISODES = 60_000, 32

# The networks are too small to gain from threads, which would take cores from an embedded server.
torch.set_num_threads(1)

envs = VecMonitor(RemoteVecEnv("CartPole-v1", SLOTS))
model = PPO(
    "MlpPolicy",
    envs,
    n_steps=32,
    batch_size=256,
    gamma=0.98,
    gae_lambda=0.8,
    learning_rate=lambda remaining: 2e-3 * remaining,
    seed=0,
    device="cpu",
)
before, _ = evaluate_policy(model, envs, TEST_EPISODES, deterministic=False)
print(f"before training: mean return {before:.0f}")
model.learn(STEPS)
after, _ = evaluate_policy(model, envs, TEST_EPISODES)
print(f"after {model.num_timesteps} steps: mean return {after:.0f}")
envs.close()

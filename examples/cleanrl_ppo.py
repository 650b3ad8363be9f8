"""PPO in one file, in the manner of CleanRL, learns CartPole from one pool whose wrappers run on the server.

With `--local` it uses Gymnasium's own vector environment, and ends with the same weights, bit for bit.
"""

import argparse
import collections
import functools
import hashlib

import gymnasium
import numpy as np
import torch
from torch import nn

import gymwire

SLOTS, HORIZON = 16, 128
EPOCHS, MINIBATCH, LEARNING_RATE = 4, 256, 3e-3
DISCOUNT, GAE_LAMBDA, CLIP, MAX_GRADIENT_NORM = 0.99, 0.95, 0.2, 0.5
WRAPPERS = [
    ("RecordEpisodeStatistics", {}),
    ("NormalizeObservation", {}),
    ("NormalizeReward", {"gamma": DISCOUNT}),
]


def make_envs(local: bool) -> gymnasium.vector.VectorEnv:
    same_step = gymnasium.vector.AutoresetMode.SAME_STEP
    if not local:
        return gymwire.make_vec("CartPole-v1", SLOTS, wrappers=WRAPPERS, autoreset_mode=same_step)
    wrappers = [functools.partial(getattr(gymnasium.wrappers, name), **given) for name, given in WRAPPERS]
    return gymnasium.make_vec(
        "CartPole-v1", SLOTS, "sync", wrappers=wrappers, vector_kwargs={"autoreset_mode": same_step}
    )


def network(outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = network(2), network(1)

    def policy(self, observations: torch.Tensor) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.actor(observations))

    def value(self, observations: torch.Tensor) -> torch.Tensor:
        return self.critic(observations).squeeze(-1)


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(array, dtype=torch.float32)


@torch.no_grad()
def collect(envs: gymnasium.vector.VectorEnv, agent: Agent, observations: np.ndarray):
    """Plays for one horizon. Gives the batch, the returns of its episodes, and the latest observations."""
    steps, returns = [], []
    for _ in range(HORIZON):
        seen = tensor(observations)
        policy = agent.policy(seen)
        actions = policy.sample()
        observations, rewards, terminated, truncated, infos = envs.step(actions.numpy())
        ended, reached = terminated | truncated, observations.copy()
        if ended.any():
            reached[ended] = np.stack(infos["final_obs"][ended])
            returns.extend(infos["final_info"]["episode"]["r"][ended])
        values = agent.value(seen)
        errors = tensor(rewards) + DISCOUNT * tensor(~terminated) * agent.value(tensor(reached)) - values
        steps.append((seen, actions, policy.log_prob(actions), values, errors, tensor(~ended)))

    seen, actions, log_chances, values, errors, goes_on = map(torch.stack, zip(*steps, strict=True))
    advantages = errors.clone()
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += DISCOUNT * GAE_LAMBDA * goes_on[step] * advantages[step + 1]
    batch = [part.flatten(0, 1) for part in (seen, actions, log_chances, advantages, advantages + values)]
    return batch, returns, observations


def improve(agent: Agent, optimizer: torch.optim.Optimizer, batch: list[torch.Tensor]) -> None:
    for _ in range(EPOCHS):
        for rows in torch.randperm(SLOTS * HORIZON).split(MINIBATCH):
            seen, actions, old_log_chances, advantages, targets = (part[rows] for part in batch)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            ratios = (agent.policy(seen).log_prob(actions) - old_log_chances).exp()
            gain = torch.min(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
            loss = 0.5 * (agent.value(seen) - targets).square().mean() - gain.mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()


def train(envs: gymnasium.vector.VectorEnv, updates: int) -> Agent:
    torch.manual_seed(0)
    agent = Agent()
    optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE)
    observations, _ = envs.reset(seed=0)
    latest_returns = collections.deque(maxlen=SLOTS)
    for update in range(1, updates + 1):
        batch, returns, observations = collect(envs, agent, observations)
        improve(agent, optimizer, batch)
        latest_returns.extend(returns)
        print(f"update {update:2}: mean return {np.mean(latest_returns):.0f}", flush=True)
    return agent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", action="store_true", help="step the environments in this process")
    parser.add_argument("--updates", type=int, default=15)
    options = parser.parse_args()
    # The networks are too small to gain from threads, which would take cores from an embedded server.
    torch.set_num_threads(1)

    envs = make_envs(options.local)
    weights = nn.utils.parameters_to_vector(train(envs, options.updates).parameters())
    print("digest of the weights:", hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest())
    # The policy is of no use elsewhere without the statistics that normalised its observations.
    if options.local:
        means = [statistics.mean for statistics in envs.get_attr("obs_rms")]
    else:
        means = envs.get_attr("obs_rms.mean")
    print("mean observation:", np.mean(means, axis=0))
    envs.close()

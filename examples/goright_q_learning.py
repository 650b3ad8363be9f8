"""The tabular Q-learning baseline of the GoRight paper (Talvitie et al. 2024), over 50 trials.

In each trial a learner watches 600 episodes of uniformly random behaviour, and after each of them its
greedy policy plays one episode for the record. It does not see the previous status.

Random behaviour does not depend on what was learnt, and an evaluation teaches nothing. So the pool can
play many episodes of every trial side by side, while each table still gets its updates one at a time, in
order. That makes 30 million steps in 10,000 round trips.

    python examples/goright_q_learning.py [PLOT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import gymwire

TRIALS, EPISODES, EPISODE_STEPS = 50, 600, 500
STEP_SIZE, DISCOUNT = 0.05, 0.9
SIDE_BY_SIDE = 60  # episodes of each trial
SLOTS = SIDE_BY_SIDE * TRIALS
STATES = 11 * 3 * 2 * 2  # position, status and two lights
SMOOTHING = 20  # episodes
PAPER = {150_000: 0.0, 300_000: 1.5}  # read by eye from its smoothed plot

rng = np.random.default_rng(0)


def states_of(observations: np.ndarray) -> np.ndarray:
    """Rounds the offsets away, and numbers what is left."""
    position, status, first_light, second_light = np.rint(observations / [1, 5, 1, 1]).astype(int).T
    return ((position * 3 + status) * 2 + first_light) * 2 + second_light


def behave(envs: gymwire.RemoteVectorEnv) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Plays a random episode in every slot. Gives states, actions and rewards by [step, episode, trial]."""
    actions = rng.integers(2, size=(EPISODE_STEPS, SLOTS), dtype=np.int8)
    states, rewards = [states_of(envs.reset()[0])], []
    for moves in actions:
        observations, reward, _, _, _ = envs.step(moves)
        states.append(states_of(observations))
        rewards.append(reward)
    shape = (-1, SIDE_BY_SIDE, TRIALS)
    return np.reshape(states, shape), actions.reshape(shape), np.reshape(rewards, shape)


def learn(q: np.ndarray, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
    """Updates q[trial, state, action] from one episode of each trial, given by [step, trial]."""
    # Flat indexes make this loop, the program's busiest, several times faster.
    flat, lefts = q.reshape(-1), (np.arange(TRIALS) * STATES + states) * 2
    for taken, reward, left, right in zip(
        lefts[:-1] + actions, rewards, lefts[1:], lefts[1:] + 1, strict=True
    ):
        target = reward + DISCOUNT * np.maximum(flat[left], flat[right])
        flat[taken] += STEP_SIZE * (target - flat[taken])


def evaluate(envs: gymwire.RemoteVectorEnv, tables: np.ndarray) -> np.ndarray:
    """Each slot plays an episode greedily by its own table. Gives the discounted returns."""
    lead_of_right = (tables[..., 1] - tables[..., 0]).reshape(SLOTS, STATES)
    observations, _ = envs.reset()
    returns = np.zeros(SLOTS)
    for step in range(EPISODE_STEPS):
        lead = lead_of_right[np.arange(SLOTS), states_of(observations)]
        actions = np.where(lead == 0, rng.integers(2, size=SLOTS), lead > 0).astype(np.int8)
        observations, rewards, _, _, _ = envs.step(actions)
        returns += DISCOUNT**step * rewards
    return returns.reshape(SIDE_BY_SIDE, TRIALS)


def run_trials() -> np.ndarray:
    """The greedy policy's return, by [episode, trial]."""
    q, returns = np.zeros((TRIALS, STATES, 2)), []
    with gymwire.make_vec("gymwire/GoRight-v0", SLOTS) as envs:
        envs.reset(seed=0)
        for _ in range(EPISODES // SIDE_BY_SIDE):
            states, actions, rewards = behave(envs)
            tables = []
            for episode in range(SIDE_BY_SIDE):
                learn(q, states[:, episode], actions[:, episode], rewards[:, episode])
                tables.append(q.copy())
            returns.append(evaluate(envs, np.array(tables)))
    return np.concatenate(returns)


def report(returns: np.ndarray, path: str) -> None:
    steps = np.arange(1, EPISODES + 1) * EPISODE_STEPS
    smoothed = np.array([returns[max(0, end - SMOOTHING) : end].mean(0) for end in range(1, EPISODES + 1)])
    mean, error = smoothed.mean(axis=1), smoothed.std(axis=1, ddof=1) / np.sqrt(TRIALS)
    print(f"discounted return over the last {SMOOTHING} episodes: mean of {TRIALS} trials, standard error")
    for index in range(99, EPISODES, 100):
        paper = f"  (paper: about {PAPER[steps[index]]:g})" if steps[index] in PAPER else ""
        print(f"{steps[index]:>7} steps: {mean[index]:5.2f} +- {error[index]:.2f}{paper}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, returns.mean(axis=1), color="0.8", linewidth=0.7, label=f"mean of {TRIALS} trials")
    axes.plot(steps, mean, label=f"smoothed over {SMOOTHING} episodes, ± standard error")
    axes.fill_between(steps, mean - error, mean + error, alpha=0.3)
    axes.plot(list(PAPER), list(PAPER.values()), "D", color="C3", label="the paper, read by eye")
    axes.set(title="Q-learning in GoRight", xlabel="training steps", ylabel="greedy discounted return")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=130)
    print(f"plotted in {path}")


if __name__ == "__main__":
    report(run_trials(), sys.argv[1] if sys.argv[1:] else "goright_q_learning.png")

"""The nearer prize of Double GoRight distracts Q-learning from the better one beyond it.

A lit prize pays on every step: +3 at position 10, and +6 at position 20. At a discount of 0.99 the far
prize is worth the walk. Three groups of tabular Q-learners train side by side in one pool. Each learner
starts with optimistic values, so it keeps trying new things until it finds something that pays as well.

- The first group plays the game as it is. The near prize meets its hopes, and so it stops looking.
- The second group is the same, except that the near prize pays it nothing. It is the control.
- The third group plays the game as it is, but hopes for more than the near prize can pay.
"""

import numpy as np

import gymwire

ENV_ID = "gymwire/DoubleGoRight-v0"
NEAR_PRIZE, FAR_PRIZE = 3, 6
TRIALS, EPISODES, EPISODE_STEPS = 20, 70, 500
DISCOUNT, EXPLORATION = 0.99, 0.1
# Each group's name, the value that its tables start with, and what the near prize pays it.
GROUPS = [
    ("both prizes", 200, NEAR_PRIZE),
    ("near prize pays 0", 200, 0),
    ("both prizes, higher hopes", 600, NEAR_PRIZE),
]
SLOTS = len(GROUPS) * TRIALS
OBSERVATION_SIZES = (22, 3, 2, 2, 3)  # position, status, two lights and previous status

rng = np.random.default_rng(0)
learners = np.arange(SLOTS)
near_payments = np.repeat([payment for _, _, payment in GROUPS], TRIALS)
q = np.empty((SLOTS, np.prod(OBSERVATION_SIZES), 2))
q[:] = np.repeat([first_value for _, first_value, _ in GROUPS], TRIALS)[:, None, None]


def states_of(observations: np.ndarray) -> np.ndarray:
    """Rounds the noise away, and numbers what is left."""
    entries = np.rint(observations / [1, 5, 1, 1, 5]).astype(int)
    return np.ravel_multi_index(entries.T, OBSERVATION_SIZES)


def play_episode(envs: gymwire.RemoteVectorEnv, learn: bool) -> tuple[np.ndarray, np.ndarray]:
    """Gives each learner's discounted return, and the game's last reward, which tells where it settled."""
    states, returns = states_of(envs.reset()[0]), np.zeros(SLOTS)
    for step in range(EPISODE_STEPS):
        actions = q[learners, states].argmax(axis=1)
        if learn:
            explores = rng.random(SLOTS) < EXPLORATION
            actions = np.where(explores, rng.integers(2, size=SLOTS), actions)
        observations, rewards, _, _, _ = envs.step(actions)
        paid = np.where(rewards == NEAR_PRIZE, near_payments, rewards)
        next_states = states_of(observations)
        if learn:
            # No reward or move is random, so a step size of 1 is safe.
            q[learners, states, actions] = paid + DISCOUNT * q[learners, next_states].max(axis=1)
        states = next_states
        returns += DISCOUNT**step * paid
    return returns, rewards


def best_return() -> float:
    """The mean return of the best policy over one episode, by dynamic programming on the transition table."""
    with gymwire.make(ENV_ID) as env:
        transitions, start_chances = env.P, env.initial_state_distrib
    values = np.zeros(len(transitions))
    for _ in range(EPISODE_STEPS):
        values = np.array(
            [
                max(reward + DISCOUNT * values[after] for [(_, after, reward, _)] in moves.values())
                for moves in transitions.values()
            ]
        )
    return start_chances @ values


with gymwire.make_vec(ENV_ID, SLOTS, show_previous_status=True) as envs:
    envs.reset(seed=0)
    for _ in range(EPISODES):
        play_episode(envs, learn=True)
    returns, last_rewards = play_episode(envs, learn=False)

print(f"the greedy policies of {TRIALS} learners in each group, after {EPISODES} episodes")
for index, (name, _, _) in enumerate(GROUPS):
    group = slice(index * TRIALS, (index + 1) * TRIALS)
    near = np.count_nonzero(last_rewards[group] == NEAR_PRIZE)
    far = np.count_nonzero(last_rewards[group] == FAR_PRIZE)
    print(
        f"{name:26} at the near prize: {near:2}   at the far prize: {far:2}   return: {returns[group].mean():3.0f}"
    )
print(f"the best possible: {best_return():.0f}")

"""One Q-learner in the T-maze, first without memory and then with it.

The cue shows only at the start of the corridor, so an agent that sees just the present can do no better
than a coin at the junction. Its memory here is a wrapper on the server that stacks past observations.
"""

from collections import defaultdict

import numpy as np
from gymnasium.vector import AutoresetMode

import gymwire

CORRIDOR = 10
SLOTS = 100
TRAINING_EPISODES, TEST_EPISODES = 10, 20  # in each slot
STEP_SIZE, DISCOUNT = 0.1, 0.98


def success_rate(frames: int) -> float:
    """Trains an agent that sees its last `frames` observations, and tests it."""
    rng = np.random.default_rng(0)
    q: defaultdict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(2))
    with gymwire.make_vec(
        "gymwire/TMaze-v0",
        SLOTS,
        corridor_length=CORRIDOR,
        autoreset_mode=AutoresetMode.SAME_STEP,
        wrappers=[("FrameStackObservation", {"stack_size": frames})],
    ) as envs:
        # Q-learning is off-policy, so it can learn from random turns.
        observations, _ = envs.reset(seed=0)
        for _ in range(TRAINING_EPISODES * (CORRIDOR + 1)):
            actions = rng.integers(2, size=SLOTS)
            following, rewards, ended, _, _ = envs.step(actions)
            for slot, action in enumerate(actions):
                future = 0.0 if ended[slot] else q[following[slot].tobytes()].max()
                values = q[observations[slot].tobytes()]
                values[action] += STEP_SIZE * (rewards[slot] + DISCOUNT * future - values[action])
            observations = following

        wins = 0
        for _ in range(TEST_EPISODES * (CORRIDOR + 1)):
            actions = np.array([q[observation.tobytes()].argmax() for observation in observations])
            observations, rewards, _, _, _ = envs.step(actions)
            wins += int(np.sum(rewards > 0))
    return wins / (TEST_EPISODES * SLOTS)


if __name__ == "__main__":
    print(f"without memory: {success_rate(frames=1):.1%} of the turns are correct")
    print(f"with memory: {success_rate(frames=CORRIDOR + 1):.1%} of the turns are correct")

"""Swings a pendulum up and balances it, with no model and no training: only rollouts from snapshots.

The motor is too weak to lift the pendulum directly, so a plan must swing away first. Plans are improved
by the cross-entropy method, and each round of candidates is one request.
"""

import numpy as np

import gymwire

STEPS = 150
HOLD = 3  # steps for which a torque is held, and so the steps between two plannings
TORQUES = 10  # in a plan
CANDIDATES, ELITES, ROUNDS = 32, 4, 2
MAX_TORQUE = 2.0

rng = np.random.default_rng(0)


def improve(env: gymwire.RemoteEnv, plan: np.ndarray) -> np.ndarray:
    """Tries variations of a plan from the present state, and gives the best. `env` does not move."""
    now = env.snapshot(keep="server")
    centre, spread = plan, np.full(TORQUES, MAX_TORQUE)
    for _ in range(ROUNDS):
        # Small variations keep the balance, and large ones find new swings.
        sizes = np.geomspace(0.05, 1.5, CANDIDATES)[:, None] * spread
        candidates = rng.normal(centre, sizes).clip(-MAX_TORQUE, MAX_TORQUE)
        candidates[0] = plan
        actions = candidates.repeat(HOLD, axis=1)[:, :, None].astype(np.float32)
        returns = env.rollout(now, actions).rewards.sum(axis=1)
        elites = candidates[np.argsort(-returns)[:ELITES]]
        plan, centre, spread = elites[0], elites.mean(axis=0), elites.std(axis=0) + 0.5
    return plan


if __name__ == "__main__":
    with gymwire.make("Pendulum-v1") as env:
        env.reset(seed=0)
        env.set_attr("state", np.array([np.pi, 0.0]))  # hanging straight down, at rest
        plan, angles, total = np.zeros(TORQUES), [], 0.0
        for step in range(HOLD, STEPS + 1, HOLD):
            plan = improve(env, plan)
            for _ in range(HOLD):
                (cosine, sine, _), reward, _, _, _ = env.step(plan[:1].astype(np.float32))
                angles.append(abs(np.degrees(np.arctan2(sine, cosine))))
                total += reward
            plan = np.append(plan[1:], 0.0)
            if step == HOLD or step % 15 == 0:
                print(f"step {step:3}: {angles[-1]:3.0f} degrees from upright")
    print(f"return: {total:.0f}")
    print(f"largest angle in the last 50 steps: {max(angles[-50:]):.1f} degrees")

"""Plays an environment in a guest's own Python, with no gymwire, and prints what it gave as JSON."""

import hashlib
import json
import sys

import gym
import numpy as np

env_id, arguments, seed, actions = json.loads(sys.argv[1])
env, is_old = gym.make(env_id, **arguments), gym.__version__.startswith("0.21")


def digest(observation):
    array = np.asarray(observation)
    return hashlib.sha256(array.dtype.str.encode() + array.tobytes()).hexdigest()


if is_old and "procgen" not in env_id:
    env.seed(seed)
trace, is_over = [digest(env.reset() if is_old else env.reset(seed=seed)[0])], False
for action in actions:
    if is_over:
        trace.append(digest(env.reset() if is_old else env.reset()[0]))
    result = env.step(np.array(action, np.float32) if isinstance(action, list) else action)
    if is_old:
        truncated = result[3].get("TimeLimit.truncated", False)
        result = result[0], result[1], result[2] and not truncated, truncated
    trace.append([digest(result[0]), float(result[1]), bool(result[2]), bool(result[3])])
    is_over = result[2] or result[3]
print(json.dumps(trace))

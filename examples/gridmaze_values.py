"""Solves GridMaze by value iteration over the server's transition table, and walks the best path."""

import numpy as np

import gymwire
from gymwire_envs import Maze

MOVES = ("left", "up", "down", "right")

with gymwire.make("gymwire/GridMaze-v0") as env:
    # Public attributes of the remote environment read as if they were local.
    transitions, maze = env.P, Maze.from_data(env.maze)

    # No discount is needed, because every step that does not end the episode has a cost.
    values = np.zeros(len(transitions))
    q_values = np.zeros((len(transitions), len(MOVES)))
    change = np.inf
    while change > 1e-9:
        for state, action in np.ndindex(q_values.shape):
            q_values[state, action] = sum(
                probability * (reward + (0 if ended else values[after]))
                for probability, after, reward, ended in transitions[state][action]
            )
        change, values = np.abs(q_values.max(axis=1) - values).max(), q_values.max(axis=1)
    policy = q_values.argmax(axis=1)

    print("State values", maze.format(values=values), sep="\n", end="\n\n")
    print("Action values", maze.format(q_values=q_values), sep="\n", end="\n\n")
    print("Policy", maze.format(policy=policy), sep="\n", end="\n\n")

    state, _ = env.reset(seed=0)
    print(f"value of the start: {values[state]:+g}")
    path, total, ended = [], 0.0, False
    while not ended:
        path.append(MOVES[policy[state]])
        state, reward, ended, _, _ = env.step(policy[state])
        total += reward
    print(f"path: {' '.join(path)}")
    print(f"return: {total:+g}")

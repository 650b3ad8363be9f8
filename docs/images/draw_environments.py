"""Draws the pictures of docs/environments.md: python docs/images/draw_environments.py"""

from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from PIL import Image

from gymwire_envs import GridMaze, Maze

HERE = Path(__file__).parent


def save(name, *frames):
    Image.fromarray(np.hstack(frames)).save(HERE / f"env-{name}.png", optimize=True)


def frames(name, actions, **kwargs):
    """The frame after a reset, and after each action."""
    env = gymnasium.make(f"gymwire/{name}-v0", render_mode="rgb_array", **kwargs)
    env.reset(seed=1)
    drawn = [env.render()]
    for action in actions:
        env.step(action)
        drawn.append(env.render())
    return drawn


def at_prize(name, position, statuses, rights):
    env = gymnasium.make(f"gymwire/{name}-v0", render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    env.position = position - 1
    env.previous_status, env.status = statuses
    for _ in range(rights):
        env.step(1)
    return env.render()


def solved(maze):
    transitions = GridMaze(maze).P
    values = np.zeros(len(transitions))
    for _ in range(200):
        q_values = np.array(
            [
                [
                    sum(p * (reward + values[after]) for p, after, reward, _ in results)
                    for results in moves.values()
                ]
                for moves in transitions.values()
            ]
        )
        values = q_values.max(1)
    return maze.draw(values, q_values, [np.flatnonzero(row == row.max()) for row in q_values])


def signaling():
    game = pettingzoo.make("aec", "gymwire/SignalingTurns-v0", vocab=4, hidden=2, render_mode="rgb_array")
    game.reset(seed=0)
    game.step([0])
    game.step([2])
    return game.render()


if __name__ == "__main__":
    save("tmaze", frames("TMaze", [])[0])
    pushes = [1, 1, 1, 0, 1, 0, 1, 0]
    save(
        "cartpoles",
        frames("MaskedCartPole", pushes)[-1],
        frames("FlickeringCartPole", pushes, flicker_probability=1)[-1],
    )
    save("signaling", signaling())
    save("gridmaze", frames("GridMaze", [2])[-1])
    save("gridmaze-solved", solved(Maze.default()))
    save("goright", at_prize("GoRight", 10, (5, 0), rights=1))
    save("goright10", at_prize("GoRight10", 10, (0, 5), rights=4))
    save("double-goright", at_prize("DoubleGoRight", 10, (0, 5), rights=1))

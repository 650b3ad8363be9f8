"""A robot wanders through GridMaze, choosing at random among its legal moves.

It walks one episode in full view. Then a pool walks 50,000 more, and the share of them that reach the goal
is compared with the exact chance, which follows from the transition table.
"""

import numpy as np

import gymwire
from gymwire_envs import Maze

MOVES = ("left", "up", "down", "right")
WALKS = 50_000

rng = np.random.default_rng(0)


def random_legal_moves(masks: np.ndarray) -> np.ndarray:
    """Gives every legal move a random score and every illegal one 0, and takes the highest."""
    return (rng.random(masks.shape) * masks).argmax(axis=-1)


with gymwire.make("gymwire/GridMaze-v0", render_mode="ansi") as env:
    state, info = env.reset(seed=0)
    print(env.render())
    total, ended = 0.0, False
    while not ended:
        move = random_legal_moves(info["action_mask"])
        state, reward, ended, _, info = env.step(move)
        total += reward
        print(f"{MOVES[move]:5} to {env.position}, reward {reward:+g}")
    ending = "reached the goal" if info["is_success"] else "fell into a hole"
    print(f"the robot {ending}, with a return of {total:+g}", end="\n\n")

    transitions, start = env.P, env.reset()[0]
    maze = Maze.from_data(env.maze)

# The exact chance of reaching the goal from a cell is the mean of that chance over its legal moves.
chances = np.array([float(cell.is_goal) for _, cell in maze.items()])
for _ in range(300):
    for state, (position, cell) in enumerate(maze.items()):
        if cell.can_stand and not cell.is_terminal:
            legal = maze.legal_actions(position)
            results = [result for move in legal for result in transitions[state][move]]
            chances[state] = sum(chance * chances[after] for chance, after, _, _ in results) / len(legal)

with gymwire.make_vec("gymwire/GridMaze-v0", WALKS) as envs:
    _, infos = envs.reset(seed=1)
    # A slot starts again when its episode ends, so only each slot's first episode is counted.
    walking, successes = np.ones(WALKS, bool), 0
    while walking.any():
        _, _, ended, _, infos = envs.step(random_legal_moves(infos["action_mask"]))
        successes += np.count_nonzero(walking & infos["is_success"])
        walking &= ~ended

print(f"of {WALKS:,} random walks, the share that reached the goal: {successes / WALKS:.1%}")
print(f"the exact chance: {chances[start]:.1%}")

"""Monte Carlo tree search plays connect four against random moves, without knowing the rules.

Each node of the tree is a snapshot that the server keeps. `step_from` expands a node in one round trip,
and `rollout` scores it with random games. The server frees a snapshot when its node is dropped.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

import gymwire

GAMES = 4
SIMULATIONS, PLAYOUTS = 80, 2  # for each move, and for each new node
EXPLORATION = 1.0

rng = np.random.default_rng(0)


@dataclass
class Node:
    state: gymwire.Snapshot
    untried: list[int]
    to_move: str
    outcome: dict[str, float] | None  # each player's reward, if the game is over
    children: dict[int, Node] = field(default_factory=dict)
    visits: int = 0
    score: float = 0.0  # summed over the visits, for the player who moved here


def node_at(game: gymwire.RemoteAECEnv, state: gymwire.Snapshot) -> Node:
    """The node of the position that `game` is in. Reading it costs no request."""
    observation, _, terminated, truncated, _ = game.last()
    if terminated or truncated:
        return Node(state, [], game.agent_selection, dict(game.rewards))
    legal = rng.permutation(np.flatnonzero(observation["action_mask"]))
    return Node(state, legal.tolist(), game.agent_selection, None)


def most_promising(node: Node) -> Node:
    visits = sum(child.visits for child in node.children.values())

    def upper_bound(child: Node) -> float:
        return child.score / child.visits + EXPLORATION * math.sqrt(math.log(visits) / child.visits)

    return max(node.children.values(), key=upper_bound)


def simulate(game: gymwire.RemoteAECEnv, node: Node) -> dict[str, float]:
    """Adds a node to the tree below this one, and gives each player's estimated reward there."""
    if node.outcome is not None:
        return node.outcome
    if node.untried:
        column = node.untried.pop()
        _, state = game.step_from(node.state, column)
        child = node.children[column] = node_at(game, state)
        rewards = child.outcome or play_out(game, state)
    else:
        child = most_promising(node)
        rewards = simulate(game, child)
    child.visits += 1
    child.score += rewards[node.to_move]
    return rewards


def play_out(game: gymwire.RemoteAECEnv, state: gymwire.Snapshot) -> dict[str, float]:
    played = game.rollout(state, count=PLAYOUTS, policy_seed=int(rng.integers(2**32)))
    return dict(zip(played.agents, played.rewards.sum(axis=1).mean(axis=0), strict=True))


def best_column(game: gymwire.RemoteAECEnv) -> int:
    """Searches from the game's position, and leaves the game as it found it."""
    root = node_at(game, game.snapshot(keep="server"))
    for _ in range(SIMULATIONS):
        simulate(game, root)
    game.restore(root.state)
    return max(root.children, key=lambda column: (root.children[column].visits, root.children[column].score))


def play(game: gymwire.RemoteAECEnv, searcher: str) -> float:
    """Plays to the end, prints the last position and gives the searcher's reward."""
    while not game.terminations[searcher]:
        legal = np.flatnonzero(game.last()[0]["action_mask"])
        game.step(best_column(game) if game.agent_selection == searcher else rng.choice(legal))
    for row in game.observe(searcher)["observation"]:
        print(" ".join("X" if own else "o" if other else "." for own, other in row))
    return float(game.rewards[searcher])


if __name__ == "__main__":
    with gymwire.make_aec("classic/connect_four-v3") as game:
        wins = 0
        for number in range(GAMES):
            game.reset(seed=number)
            reward = play(game, searcher=game.possible_agents[number % 2])
            wins += reward > 0
            result = "won" if reward > 0 else "lost" if reward < 0 else "drew"
            print(f"the search (X) moved {'second' if number % 2 else 'first'} and {result}\n")
    print(f"the search won {wins} of {GAMES} games")

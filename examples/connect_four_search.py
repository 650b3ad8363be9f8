"""A tree search plays connect four against random moves, without knowing the rules.

Each node of the tree is a snapshot that the server keeps. One `step_from` on a pool of games makes all the
children of several leaves, and one `rollout` scores them with random games. Equal positions are equal
snapshots, so a dict finds those that several orders of moves lead to.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import gymwire

GAME, COLUMNS, GAMES = "classic/connect_four-v3", 7, 4
BATCHES, LEAVES, PLAYOUTS = 6, 4, 2  # for each move, in each batch, and for each new node
EXPLORATION = 1.0

rng = np.random.default_rng(0)


@dataclass(eq=False)
class Node:
    state: gymwire.Snapshot
    to_move: str
    legal: list[int]  # empty if the game is over
    children: dict[int, Node] = field(default_factory=dict)
    visits: int = 0
    score: float = 0.0  # the first player's rewards, summed over the visits


def value(node: Node, player: str) -> float:
    mean = node.score / max(node.visits, 1)
    return mean if player == "player_0" else -mean


def descend(root: Node) -> list[Node]:
    """The most promising path to a leaf. It counts as visited at once, so that the next descent may differ."""
    path = [root]
    while (node := path[-1]).children:
        children = list(node.children.values())
        bonus = EXPLORATION * math.sqrt(math.log(node.visits + 1))
        bounds = [value(child, node.to_move) + bonus / math.sqrt(child.visits) for child in children]
        path.append(children[int(np.argmax(bounds))])
    for node in path:
        node.score += value(node, "player_0")
        node.visits += 1
    return path


def expand(
    games: gymwire.RemoteAECVectorEnv, leaves: list[Node], known: dict[gymwire.Snapshot, Node]
) -> None:
    """Gives each leaf all of its children, and each new child a first score."""
    edges = [(leaf, column) for leaf in leaves for column in leaf.legal]
    results, states = games.step_from([leaf.state for leaf, _ in edges], [column for _, column in edges])
    observations, _, is_over, _, _ = results
    playing = []
    for row, ((leaf, column), state) in enumerate(zip(edges, states, strict=True)):
        if state not in known:
            legal = [] if is_over[row] else np.flatnonzero(observations["action_mask"][row]).tolist()
            reward = games.rewards["player_0"][row]
            known[state] = Node(state, games.agent_selection[row], legal, visits=1, score=reward)
            if legal:
                playing.append(known[state])
        leaf.children[column] = known[state]
    if playing:
        starts = [node.state for node in playing for _ in range(PLAYOUTS)]
        played = games.rollout(starts, policy_seed=int(rng.integers(2**32)))
        returns = played.rewards[:, :, played.agents.index("player_0")].sum(axis=1)
        for node, own in zip(playing, returns.reshape(-1, PLAYOUTS), strict=True):
            node.score = own.mean()


def best_column(game: gymwire.RemoteAECEnv, games: gymwire.RemoteAECVectorEnv) -> int:
    legal = np.flatnonzero(game.last()[0]["action_mask"]).tolist()
    root = Node(game.snapshot(keep="server"), game.agent_selection, legal)
    known = {root.state: root}
    for _ in range(BATCHES):
        paths = [descend(root) for _ in range(LEAVES)]
        if leaves := list(dict.fromkeys(path[-1] for path in paths if path[-1].legal)):
            expand(games, leaves, known)
        # A position is as good as the best move in it.
        for path in paths:
            for node in reversed(path):
                if node.children:
                    best = max(node.children.values(), key=partial(value, player=node.to_move))
                    node.score = value(best, "player_0") * node.visits
    return max(root.children, key=lambda column: value(root.children[column], root.to_move))


def play(game: gymwire.RemoteAECEnv, games: gymwire.RemoteAECVectorEnv, searcher: str) -> float:
    """Plays to the end, prints the last position and gives the searcher's reward."""
    while not game.terminations[searcher]:
        legal = np.flatnonzero(game.last()[0]["action_mask"])
        game.step(best_column(game, games) if game.agent_selection == searcher else rng.choice(legal))
    for row in game.observe(searcher)["observation"]:
        print(" ".join("X" if own else "o" if other else "." for own, other in row))
    return float(game.rewards[searcher])


if __name__ == "__main__":
    with gymwire.make_aec(GAME) as game, gymwire.make_aec_vec(GAME, LEAVES * COLUMNS) as games:
        wins = 0
        for number in range(GAMES):
            game.reset(seed=number)
            reward = play(game, games, searcher=game.possible_agents[number % 2])
            wins += reward > 0
            result = "won" if reward > 0 else "lost" if reward < 0 else "drew"
            print(f"the search (X) moved {'second' if number % 2 else 'first'} and {result}\n")
    print(f"the search won {wins} of {GAMES} games")

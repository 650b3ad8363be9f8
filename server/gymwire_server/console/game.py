"""A game that a person plays: a tree of moves, with a snapshot at each node to go back to."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gymwire import AtCapacity, EnvError, EnvLost, InvalidRequest, Snapshot, SnapshotError, Unavailable
from gymwire.errors import UnknownPool
from gymwire.v1.snapshots_pb2 import PHASE_DONE
from gymwire.wire.values import decode
from gymwire_server.console.controls import Control
from gymwire_server.console.displays import Display, display, frame_display, shown_text
from gymwire_server.console.maze_values import MazeValues
from gymwire_server.console.stage import Stage
from gymwire_server.console.turns import Driver, Turn

Row = dict[str, Any]

MAX_NODES = 5000
_SERVER_LOST = (Unavailable, EnvLost, UnknownPool)


@dataclasses.dataclass(eq=False)
class Node:
    """A state of the game.

    Attributes:
        parent: The number of the node that its move was made from. A reset or a loaded file has none.
        move: The numbers that each actor chose.
        controls: For each agent that acts next, its actions.
        view: What the page shows of it.
        snapshot: None if the server refused one, for the reason in `view`.
    """

    number: int
    parent: int | None
    move: Any
    label: str
    rewards: dict[str, float]
    ending: str
    controls: dict[Any, Control]
    view: Row
    snapshot: Snapshot | None
    maze_position: tuple[int, int] | None

    def row(self) -> Row:
        """What the page needs to draw the tree, and to add up returns."""
        return {
            "number": self.number,
            "parent": self.parent,
            "label": self.label,
            "rewards": [(shown_text(name), reward) for name, reward in self.rewards.items()],
            "ending": self.ending,
        }


class Game:
    """Its snapshots are self-contained, so it goes on from any node once a lost server is back."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.nodes: list[Node] = []
        self.last_shown = 0
        self._lock = threading.Lock()
        self._maze_values = None if stage.maze is None else MazeValues(stage.maze)
        # The environment, and the node whose state it is in, if that is known.
        self._live: tuple[Driver, Node] | None = None
        self._is_closed = False

    def node(self, number: int) -> Node:
        if not 0 <= number < len(self.nodes):
            raise InvalidRequest(f"the game has no node {number}")
        return self.nodes[number]

    def reset(self, seed: int | None) -> Node:
        label = "reset" if seed is None else f"reset, seed {seed}"
        return self._extend(lambda: self._add(self.stage.driver.reset(seed), label))

    def load(self, snapshot: Snapshot, file_name: str) -> Node:
        def restore() -> Node:
            turn = self.stage.driver.restore(snapshot)
            # A restore gives no end flags, so the file must tell.
            if not turn.ending and _is_at_the_end(snapshot):
                turn = dataclasses.replace(turn, ending="ended")
            return self._add(turn, shown_text(file_name[:100]))

        return self._extend(restore)

    def move(self, parent: Node, move: Any) -> Node:
        """Makes a move from any node. `move` has a list of numbers for each agent that acts there."""
        if parent.ending:
            raise InvalidRequest("the episode is over: reset, or go back to an earlier move")
        if not isinstance(move, list) or len(move) != len(parent.controls):
            raise InvalidRequest(f"this move takes an action for each of {len(parent.controls)} agents")
        chosen = list(zip(parent.controls.items(), move, strict=True))
        actions = {agent: control.action(numbers) for (agent, control), numbers in chosen}
        label = " ".join(control.label(numbers) for (_, control), numbers in chosen)
        # A snapshot is exact, so the same move from the same node would only give the same node again.
        for node in self.nodes[parent.number + 1 :]:
            if node.parent == parent.number and node.move == move:
                return node

        def step() -> Node:
            self._go_to(parent)
            return self._add(self.stage.driver.step(actions), label, parent, move)

        return self._extend(step)

    def maze_picture(self, node: Node, discount: float) -> Display:
        if self._maze_values is None or node.maze_position is None:
            raise InvalidRequest("only a GridMaze has values and a policy to show")
        return frame_display(self._maze_values.draw(node.maze_position, discount))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.stage.close()

    def _extend(self, add_node: Callable[[], Node]) -> Node:
        with self._lock:
            if self._is_closed:
                raise InvalidRequest("this game is closed")
            if len(self.nodes) >= MAX_NODES:
                raise InvalidRequest(
                    f"a game holds {MAX_NODES:,} nodes: save a snapshot and load it to go on"
                )
            if self.stage.is_built:
                # If its server has started again, or another can take over, the move is made in a new environment.
                with suppress(*_SERVER_LOST):
                    return self._attempt(add_node)
            return self._attempt(add_node)

    def _attempt(self, add_node: Callable[[], Node]) -> Node:
        try:
            return add_node()
        except _SERVER_LOST:
            self.stage.close()
            raise
        except EnvError:
            self._live = None
            raise

    def _go_to(self, node: Node) -> None:
        if self._live == (self.stage.driver, node):
            return
        if node.snapshot is None:
            raise SnapshotError(f"the game cannot go on from here, so reset it: {node.view['no_snapshot']}")
        self._live = None
        self.stage.driver.restore(node.snapshot)

    def _add(self, turn: Turn, label: str, parent: Node | None = None, move: Any = None) -> Node:
        self._live, stage = None, self.stage
        controls = {actor.agent: Control(actor, stage.action_names) for actor in turn.actors}
        view: Row = {
            "frame": stage.frame(),
            "attributes": stage.attributes(),
            "actors": [
                {
                    "name": "" if actor.agent is None else shown_text(str(actor.agent)),
                    "observation": display(actor.observation),
                    "choices": controls[actor.agent].choices(),
                }
                for actor in turn.actors
            ],
            "no_snapshot": "",
        }
        # This comes after the rendering, which changes the state of some environments.
        try:
            snapshot = stage.driver.env.snapshot()
        except (SnapshotError, AtCapacity) as error:
            snapshot, view["no_snapshot"] = None, shown_text(str(error))
        node = Node(
            number=len(self.nodes),
            parent=None if parent is None else parent.number,
            move=move,
            label=label,
            rewards=turn.rewards,
            ending=turn.ending,
            controls=controls,
            view=view,
            snapshot=snapshot,
            maze_position=stage.maze_position(),
        )
        self.nodes.append(node)
        self._live = stage.driver, node
        return node


def _is_at_the_end(state: Snapshot) -> bool:
    (block,) = state._blocks()
    if block.HasField("columns"):
        return bool(decode(block.columns)["done"][0])
    return bool(block.state.phase == PHASE_DONE)

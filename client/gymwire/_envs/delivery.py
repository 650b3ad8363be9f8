"""Who hears a message. `gymwire_envs` has the same classes, because neither package may import the other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gymwire.errors import InvalidRequest


class Delivery:
    """Who hears a message, as a remote game's `delivery` gives it.

    It is also the string "broadcast" or the list of target agents, so it compares, prints and is sent as
    that string or list.
    """

    _agents: dict[Any, Any]
    """Its keys are the game's agents. The game adds to it when it meets a new one."""

    def reaches(self, sender: Any, receiver: Any) -> bool:
        """Tells whether one agent hears another's messages.

        Args:
            sender: The agent that speaks.
            receiver: The agent that may hear it.

        Returns:
            For a broadcast, whether the two agents differ. For a list of targets, whether the list has
            `receiver`, even if that is the sender.

        Raises:
            InvalidRequest: One of them is not an agent of the game.
        """
        known = list(self._agents)
        for agent in (sender, receiver):
            if agent not in known:
                raise InvalidRequest(f"unknown agent {agent!r}; the agents are {known}")
        if isinstance(self, list):
            return receiver in self
        return bool(receiver != sender)


class Broadcast(Delivery, str):
    """The string "broadcast": every agent but the sender hears a message."""


class Targeted(Delivery, list[Any]):
    """The list of the agents that hear a message."""


def make_delivery(agents: dict[Any, Any], targets: Iterable[Any] | None) -> Broadcast | Targeted:
    """The delivery to `targets`, or a broadcast if that is None."""
    delivery = Broadcast("broadcast") if targets is None else Targeted(targets)
    delivery._agents = agents
    return delivery

"""Who hears a message. The client has the same classes, because neither package may import the other."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

from gymwire_envs import _checks

BROADCAST = "broadcast"


class Delivery:
    """Who hears a message, as an environment's `delivery` gives it.

    It is also the string "broadcast" or the list of target agents, so it compares, prints and is sent as
    that string or list. `Communicating.declare_communication` makes it.
    """

    _agents: Collection[Any]

    def reaches(self, sender: Hashable, receiver: Hashable) -> bool:
        """Tells whether one agent hears another's messages.

        Args:
            sender: The agent that speaks.
            receiver: The agent that may hear it.

        Returns:
            For a broadcast, whether the two agents differ. For a list of targets, whether the list has
            `receiver`, even if that is the sender.

        Raises:
            ValueError: One of them is not an agent of the environment.
        """
        check_agent(sender, self._agents)
        check_agent(receiver, self._agents)
        if isinstance(self, list):
            return receiver in self
        return bool(receiver != sender)


class Broadcast(Delivery, str):
    """The string "broadcast": every agent but the sender hears a message."""


class Targeted(Delivery, list[Any]):
    """The list of the agents that hear a message."""


def make_delivery(agents: Iterable[Any], targets: Iterable[Any] | None) -> Broadcast | Targeted:
    """The delivery to `targets`, or a broadcast if that is None."""
    delivery = Broadcast(BROADCAST) if targets is None else Targeted(targets)
    delivery._agents = list(agents)
    return delivery


def check_agent(agent: Any, agents: Collection[Any]) -> None:
    if not isinstance(agent, Hashable) or agent not in agents:
        raise ValueError(f"unknown agent {_checks.shown(agent)}; the agents are {list(agents)}")

"""Captures and restores an environment inside one process, and looks for state that a capture would miss."""

from gymwire_server.snapshot_methods.adapters import Adapter, register_adapter
from gymwire_server.snapshot_methods.base import Method, State, StateError
from gymwire_server.snapshot_methods.choose import choose_method, obstacle_to
from gymwire_server.snapshot_methods.distributions import versions
from gymwire_server.snapshot_methods.episodes import (
    capture_between_episodes,
    lands_on_simulator,
    load_between_episodes,
    rebuild_simulator,
)
from gymwire_server.snapshot_methods.generators import check_reseed, generator_digest, reseed
from gymwire_server.snapshot_methods.global_random import GlobalRandom

__all__ = [
    "Adapter",
    "GlobalRandom",
    "Method",
    "State",
    "StateError",
    "capture_between_episodes",
    "check_reseed",
    "choose_method",
    "generator_digest",
    "lands_on_simulator",
    "load_between_episodes",
    "obstacle_to",
    "rebuild_simulator",
    "register_adapter",
    "reseed",
    "versions",
]

"""Captures and restores an environment inside one process: exactly, or not at all."""

from gymwire_server.state.adapters import Adapter, register_adapter
from gymwire_server.state.base import Method, State, StateError
from gymwire_server.state.choose import choose_method
from gymwire_server.state.distributions import versions
from gymwire_server.state.generators import check_reseed, generator_digest, reseed
from gymwire_server.state.global_random import GlobalRandom, global_random_fingerprint
from gymwire_server.state.rebuild import capture_between_episodes, lands_on_simulator, rebuild_simulator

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
    "global_random_fingerprint",
    "lands_on_simulator",
    "rebuild_simulator",
    "register_adapter",
    "reseed",
    "versions",
]

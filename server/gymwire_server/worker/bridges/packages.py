"""The ids of GEM's and TextArena's environments, which are "gem/ID" and "textarena/ID"."""

from __future__ import annotations

import functools
import importlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec
from pettingzoo.env_registry.exceptions import PettingZooRegistryError
from pettingzoo.env_registry.spec import EnvSpec as GameSpec

log = logging.getLogger("gymwire")

DISTRIBUTIONS = {"gem": "gem-llm", "textarena": "textarena"}
"""What to install for each package. The package's name and a slash start its ids."""

_GEM_GAMES = "gem.envs.game_env."
# Beyond its games, GEM's arguments can name any dataset or task. So a hazard holds for a whole module.
_GEM_HAZARDS = {
    "gem.envs.code_env": "runs its actions as programs",
    "gem.envs.reasoning_gym": "is from Reasoning Gym, some of whose tasks evaluate an answer as Python",
}


@dataclass(frozen=True)
class PackageEntry:
    """The entry point of one id. It calls the package's own `make`, which adds that id's wrappers.

    Attributes:
        code: The package's entry point: a class, or "module:Class".
        hazard: Why no client may have it unless the server's operator has chosen so; or an empty string.
    """

    package: str
    name: str
    code: Any
    hazard: str

    def __call__(self, **arguments: Any) -> Any:
        return importlib.import_module(self.package).make(self.name, **arguments)


def package_of_id(env_id: str) -> str:
    """The package whose prefix the id has, or an empty string."""
    package, slash, _ = env_id.partition("/")
    return package if slash and package in DISTRIBUTIONS else ""


def register_all(package: str) -> None:
    """Raises ImportError if the package is not installed."""
    for name, spec in _registry_of(package).items():
        _register(package, name, spec)


def adopt(env_id: str, spec: Any) -> None:
    """Takes over what the embedding program has registered with one of the packages."""
    package, _, name = env_id.partition("/")
    _registry_of(package)[name] = spec
    _register(package, name, spec)


def _registry_of(package: str) -> dict[str, Any]:
    # GEM registers its environments when `gem.envs` is imported, which this does too.
    registry: dict[str, Any] = importlib.import_module(f"{package}.envs.registration").ENV_REGISTRY
    return registry


def _register(package: str, name: str, spec: Any) -> None:
    code = spec.entry_point
    module = code.partition(":")[0] if isinstance(code, str) else ""
    is_own = module.startswith(f"{package}.")
    if package == "gem":
        is_single, is_turn_based = True, False
        hazard = _gem_hazard(module) if is_own else ""
    elif is_own:
        source = _textarena_source(module)
        is_single = "SinglePlayerState" in source
        is_turn_based = not is_single
        hazard = "calls a paid model with the server's API key" if "OpenRouter" in source else ""
    else:
        # Only its author knows how many play it, so it is offered both ways.
        is_single, is_turn_based, hazard = True, True, ""
    # Gymnasium allows one slash in an id.
    env_id, entry = f"{package}/{name.replace('/', '.')}", PackageEntry(package, name, code, hazard)
    # `register` would refuse an id that has no version beside one that has, and is slow for hundreds.
    try:
        if is_single:
            gymnasium.registry[env_id] = EnvSpec(env_id, entry, kwargs=spec.kwargs)
        if is_turn_based:
            pettingzoo.aec_registry[env_id] = GameSpec(env_id, entry, kwargs=spec.kwargs)
    except (gymnasium.error.Error, PettingZooRegistryError):
        log.warning("%r cannot be served: an id may have only letters, digits and _ - . :", env_id)


def _gem_hazard(module: str) -> str:
    return "" if module.startswith(_GEM_GAMES) else _GEM_HAZARDS.get(module, "downloads a dataset")


@functools.cache
def _textarena_source(module: str) -> str:
    """A game is read and not imported, since importing some of them starts a download."""
    folder = importlib.import_module("textarena").__path__[0]
    path = Path(folder, *module.split(".")[1:]).with_suffix(".py")
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

"""The versions of the packages that an environment's behaviour depends on."""

import re
import sys
from functools import cache
from importlib import metadata
from types import ModuleType
from typing import Any

from gymwire_server.snapshot_methods.classes import package_of, per_class
from gymwire_server.snapshot_methods.layers import all_layers, wrappers_of

# Import names and the distributions that may provide them. This avoids a scan of all distributions.
_SIMULATORS = {
    "mujoco": ("mujoco",),
    "ale_py": ("ale-py",),
    "Box2D": ("box2d", "box2d-py"),
    "pymunk": ("pymunk",),
    "pyspiel": ("open-spiel",),
    "rlcard": ("rlcard",),
    "chess": ("chess",),
}
_KNOWN = _SIMULATORS | {"gymwire_envs": ("gymwire",), "shimmy": ("shimmy",)}


def versions(env: Any) -> dict[str, str]:
    """Distribution names and versions, for the environment's own package and its simulator."""
    inner = all_layers(env)[len(wrappers_of(env)) :]
    return dict(sorted(item for layer in inner for item in _versions_for(type(layer)).items()))


@per_class
def _versions_for(cls: type) -> dict[str, str]:
    # This looks at what the class's modules import. Looking at an instance's attributes would give
    # different answers before and after a reset.
    packages = {package_of(base) for base in cls.__mro__}
    for base in cls.__mro__:
        if package_of(base) in sys.stdlib_module_names:
            continue
        for value in vars(sys.modules.get(base.__module__, object)).values():
            origin = value.__name__ if isinstance(value, ModuleType) else None
            if isinstance(value, type):
                origin = package_of(value)
            if origin in _SIMULATORS:
                packages.add(origin)
    packages -= {"__main__", *sys.stdlib_module_names}
    return {name: version for package in packages for name, version in _installed(package).items()}


@cache
def _installed(package: str) -> dict[str, str]:
    return _look_up(_KNOWN.get(package, (package,))) or _look_up(_providers(package))


def _look_up(names: Any) -> dict[str, str]:
    found = {}
    for name in names:
        try:
            found[name.lower().replace("_", "-")] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def _providers(package: str) -> list[str]:
    """`metadata.packages_distributions` gives the same, but takes half a second to parse every record."""
    return [found.metadata["Name"] for found in metadata.distributions() if _provides(found, package)]


def _provides(distribution: metadata.Distribution, package: str) -> bool:
    if declared := (distribution.read_text("top_level.txt") or "").split():
        return package in declared
    files = distribution.read_text("RECORD") or ""
    return bool(re.search(rf"^{re.escape(package)}(/.*)?\.py,", files, re.MULTILINE))

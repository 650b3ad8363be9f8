"""Reads the setting `imports`, whose entries are modules or files."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from gymwire_server.settings import SettingsError


def importable(modules: Iterable[str]) -> list[str]:
    """Lets servers find modules in the current folder, and gives the module's name for a .py file."""
    names = []
    for module in modules:
        path = Path(module)
        is_file = path.suffix == ".py" and (os.sep in module or path.is_file() or not _is_package(path.stem))
        if is_file and not path.is_file():
            raise SettingsError(f"cannot import {module}: there is no such file")
        if (folder := os.path.abspath(path.parent if is_file else ".")) not in sys.path:
            sys.path.append(folder)
        names.append(path.stem if is_file else module)
    return names


def _is_package(name: str) -> bool:
    """If so, "name.py" may be a module in it."""
    top = name.partition(".")[0]
    return os.path.isdir(top) or (top.isidentifier() and importlib.util.find_spec(top) is not None)

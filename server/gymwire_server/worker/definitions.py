"""Loads the environments, wrappers and adapters that an embedding program has sent to its server."""

from __future__ import annotations

import functools
import logging
import os
import pickle
import sys
from contextlib import suppress
from typing import Any

from gymwire_server.snapshot_methods import register_adapter
from gymwire_server.worker_protocol import ADAPTERS, ResolvedSpec

log = logging.getLogger("gymwire")


@functools.lru_cache(maxsize=64)
def load_definition(definition: bytes) -> Any:
    """Opens what the embedding program sent over its private pipe. No client can send these bytes."""
    path, folder, payload = pickle.loads(definition)
    sys.path.extend(entry for entry in path if entry not in sys.path)
    with suppress(OSError):
        os.chdir(folder)
    return pickle.loads(payload)


def load_adapters(spec: ResolvedSpec) -> None:
    """Registers the adapters that the embedding program has."""
    if ADAPTERS in spec.definitions:
        _register_adapters(spec.definitions[ADAPTERS])


@functools.lru_cache(maxsize=1)
def _register_adapters(definition: bytes) -> None:
    for name, pickled in load_definition(definition):
        try:
            register_adapter(*pickle.loads(pickled))
        except BaseException as error:
            log.warning("cannot load the program's adapter for %s: %r", name, error)

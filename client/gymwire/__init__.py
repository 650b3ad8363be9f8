"""Gymnasium and PettingZoo environments that run on a server and behave exactly like local ones."""

from importlib import metadata as _metadata

import gymnasium as _gymnasium

from gymwire import aio
from gymwire._archive.archive import Archive
from gymwire._client import Client, connect, transport_of
from gymwire._embedded import Server, serve
from gymwire._envs.blocking import (
    RemoteAECEnv,
    RemoteAECVectorEnv,
    RemoteEnv,
    RemoteParallelEnv,
    RemoteParallelVectorEnv,
    RemoteVectorEnv,
)
from gymwire._envs.rollout import Rollout
from gymwire._options import PoolOptions
from gymwire._shortcuts import (
    attach,
    make,
    make_aec,
    make_aec_vec,
    make_parallel,
    make_parallel_vec,
    make_vec,
)
from gymwire._snapshot import Snapshot
from gymwire._transport.endpoints import Tls
from gymwire.errors import (
    ArchiveError,
    AtCapacity,
    Denied,
    EnvError,
    EnvLost,
    GymwireError,
    InvalidRequest,
    SeatTimeout,
    SnapshotError,
    Unavailable,
)
from gymwire.wire.json_space import Json
from gymwire.wire.spaces import CustomSpace
from gymwire.wire.values import Untransferable

__version__ = _metadata.version("gymwire")
__all__ = [
    "Archive",
    "ArchiveError",
    "AtCapacity",
    "Client",
    "CustomSpace",
    "Denied",
    "EnvError",
    "EnvLost",
    "GymwireError",
    "InvalidRequest",
    "Json",
    "PoolOptions",
    "RemoteAECEnv",
    "RemoteAECVectorEnv",
    "RemoteEnv",
    "RemoteParallelEnv",
    "RemoteParallelVectorEnv",
    "RemoteVectorEnv",
    "Rollout",
    "SeatTimeout",
    "Server",
    "Snapshot",
    "SnapshotError",
    "Tls",
    "Unavailable",
    "Untransferable",
    "aio",
    "attach",
    "connect",
    "make",
    "make_aec",
    "make_aec_vec",
    "make_parallel",
    "make_parallel_vec",
    "make_vec",
    "serve",
    "transport_of",
]

# This id is for tools that can only call `gymnasium.make`. Gymnasium's checking wrappers are turned off,
# because the server already applies them.
_gymnasium.register(
    "gymwire/Remote-v0",
    "gymwire:make",
    vector_entry_point="gymwire:make_vec",
    order_enforce=False,
    disable_env_checker=True,
)

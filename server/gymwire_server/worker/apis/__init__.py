"""The environment APIs that a worker can host. To add one, write its module and list it in `APIS`."""

from __future__ import annotations

from gymwire_server.worker.apis.base import Api
from gymwire_server.worker.apis.guest_env import GuestApi
from gymwire_server.worker.apis.gymnasium_env import GymnasiumApi
from gymwire_server.worker.apis.gymnasium_vector import NativeVectorApi
from gymwire_server.worker.apis.pettingzoo_aec import AecApi
from gymwire_server.worker.apis.pettingzoo_parallel import ParallelApi
from gymwire_server.worker_protocol import ResolvedSpec

# An id that is asked for without a kind is looked up in this order.
APIS: tuple[Api, ...] = (
    GuestApi(),
    GymnasiumApi(),
    NativeVectorApi(),
    ParallelApi(),
    AecApi(),
)


def api_for(spec: ResolvedSpec) -> Api:
    """The API of a spec whose kind is known."""
    for api in APIS:
        if api.serves(spec):
            return api
    raise LookupError(f"{spec.id} is not an environment")

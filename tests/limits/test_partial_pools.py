import resource

import psutil
import pytest

import gymwire
from tests.support.servers import ServerProcess, eventually


@pytest.mark.slow
def test_a_pool_whose_workers_cannot_all_start_leaves_none_behind():
    with ServerProcess(workers=1) as server, gymwire.connect(server.address, timeout=3) as client:
        client.make("CartPole-v1").close()
        front, before = psutil.Process(server.process.pid), set(server.workers())
        front.rlimit(resource.RLIMIT_NOFILE, (front.num_fds() + 30, front.rlimit(resource.RLIMIT_NOFILE)[1]))
        with pytest.raises(gymwire.Unavailable, match="cannot start a worker"):
            client.make_vec("CartPole-v1", 40, pool=gymwire.PoolOptions(process_per_slot=True))
        eventually(lambda: set(server.workers()) <= before)

import pytest

import gymwire
from tests.snapshots.support import start_server


@pytest.fixture(scope="session")
def server(_own_environment):
    with start_server(workers=2) as process:
        yield process


@pytest.fixture(scope="session")
def tight_server(_own_environment):
    """Another key, and limits that are soon reached."""
    with start_server(
        snapshot_key="another key",
        max_snapshot_bytes=350_000,
        max_journal_bytes=8_000,
        max_decompressed_bytes=2_000_000,
        max_tensor_bytes=1_000_000,
        max_rollout_steps=10_000,
    ) as process:
        yield process


@pytest.fixture
def tight(tight_server):
    with gymwire.connect(tight_server.address) as connected:
        yield connected

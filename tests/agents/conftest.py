import pytest

import gymwire
from tests.agents.offline import QUIET_VARIABLES
from tests.support.servers import ServerProcess

PRESETS = """
[presets.legs]
id = "gem/rg:leg_counting"

[presets."gem/rg:chain_sum"]
id = "gem/rg:chain_sum"

[presets.shop]
id = "tests.agents.openenv_classes:Shop"
arguments = { stock = 2 }
"""


@pytest.fixture(scope="package")
def _quiet(_own_environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUIET_VARIABLES.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="package")
def deployed(_quiet, tmp_path_factory):
    """A client of a server with default settings. It has one worker, since these packages load slowly."""
    config = tmp_path_factory.mktemp("agents") / "gymwire.toml"
    config.write_text(PRESETS)
    with (
        ServerProcess("--config", config, workers=1, imports="tests.agents.registered") as server,
        gymwire.connect(server.address) as client,
    ):
        yield client

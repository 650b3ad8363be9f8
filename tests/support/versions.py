"""What differs between the versions of Gymnasium that the tests run on."""

import gymnasium

GYMNASIUM = tuple(int(part) for part in gymnasium.__version__.split(".")[:2])
TAXI = "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3"


def own_metadata(env):
    """Older vector environments write their autoreset mode into the metadata of the environment's class."""
    return {key: value for key, value in env.metadata.items() if key != "autoreset_mode"}

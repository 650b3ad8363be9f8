from tests.support.servers import ServerProcess

IMPORTS = "tests.support.envs,tests.snapshots.envs,tests.search.envs"


def start_server(**settings):
    return ServerProcess(**{"workers": 1, "imports": IMPORTS, **settings})

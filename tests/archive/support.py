import sqlite3
from contextlib import closing

from tests.directories import support as directories


def start_server(home, **settings):
    imports = "tests.snapshots.envs,tests.directories.envs,tests.archive.envs"
    return directories.start_server(home, **{"workers": 1, "imports": imports, **settings})


def walked(client, name, count, **arguments):
    """A handle to `count` distinct states."""
    with client.make_vec(name, count, **arguments) as envs:
        envs.reset(seed=0)
        return envs.snapshot(keep="server")


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def row_counts(path):
    """Of the tables that have rows, the totals aside."""
    tables = [name for (name,) in sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    counts = {name: sql(path, f"SELECT count(*) FROM {name}")[0][0] for name in tables if name != "totals"}
    return {name: count for name, count in counts.items() if count}

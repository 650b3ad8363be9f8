"""A scripted agent works in a shell and an SQLite file. After a common start it forks 8 attempts.

The task: write a query that totals the paid orders, though some were imported twice. The environment's state
is a folder, so each fork gets its own copy of the files, and no command is run again.

The commands run as the server's user, with no sandbox. Serve it with `gymwire serve --import shell_agent.py`,
or run this file.
"""

import itertools
import sqlite3
import string
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import gymnasium
from gymnasium import spaces

import gymwire

ORDERS = "1,30,paid\n2,45,refunded\n3,25,PAID\n1,30,paid\n4,10,paid\n"
ANSWER = "65"
TEXT = spaces.Text(10_000, min_length=0, charset=string.printable)


class ShellTask(gymnasium.Env):
    """An action is `sh COMMAND`, `sql STATEMENT`, or `submit`, which runs and grades the file answer.sql."""

    gymwire_directories = ("workdir",)
    observation_space = action_space = TEXT

    def __init__(self):
        self.workdir = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.close()
        self.workdir = tempfile.TemporaryDirectory()
        self.folder = Path(self.workdir.name)
        (self.folder / "orders.csv").write_text(ORDERS)
        self.query("create table orders (id integer, amount integer, status text)")
        for line in ORDERS.split():
            self.query("insert into orders values (?, ?, ?)", line.split(","))
        return "Write a query for the total of the paid orders into answer.sql.", {}

    def step(self, action):
        tool, _, text = action.partition(" ")
        if tool == "sh":
            done = subprocess.run(
                text, shell=True, cwd=self.folder, capture_output=True, text=True, check=False
            )
            return done.stdout + done.stderr, 0.0, False, False, {}
        if tool == "sql":
            return self.query(text), 0.0, False, False, {}
        if tool == "submit" and (self.folder / "answer.sql").exists():
            total = self.query((self.folder / "answer.sql").read_text())
            return total, float(total == ANSWER), True, False, {}
        return "Use sh or sql, and submit once answer.sql exists.", 0.0, False, False, {}

    def query(self, statement, parameters=()):
        # An open connection could not be copied. To keep one, give the class clone_state and restore_state.
        try:
            with closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
                rows = database.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            return f"error: {error}"
        return "\n".join(" ".join(map(str, row)) for row in rows)

    def close(self):
        if self.workdir is not None:
            self.workdir.cleanup()


gymnasium.register("ShellTask-v0", ShellTask)

PREFIX = [
    "sh sort orders.csv | uniq -d > repeated.txt",
    "sql create table backup as select * from orders",
    "sh echo 'select sum(amount) from orders' > answer.sql",
]
FIXES = {
    "drop repeats": "sql delete from orders where rowid not in (select min(rowid) from orders group by id)",
    "fix case": "sql update orders set status = lower(status)",
    "only paid": "sh echo \"where status = 'paid'\" >> answer.sql",
}

if __name__ == "__main__":
    with gymwire.make("ShellTask-v0") as env:
        env.reset(seed=0)
        for action in PREFIX:
            env.step(action)
        # Each attempt tries another choice of the three fixes.
        choices = [choice for size in range(4) for choice in itertools.combinations(FIXES, size)]
        attempts = [env.fork() for _ in choices]
        for attempt, choice in zip(attempts, choices, strict=True):
            for fix in choice:
                attempt.step(FIXES[fix])
            total, reward, *_ = attempt.step("submit")
            print(f"total {total:>3}, reward {reward:.0f}: {', '.join(choice) or 'no fix'}")
            attempt.close()
        print("orders in the parent:", env.step("sql select count(*) from orders")[0])
        print("its answer.sql:", env.step("sh cat answer.sql")[0].strip())

import json
import subprocess
import sys
from typing import NamedTuple

from tests.support.servers import ROOT

COMMAND = [sys.executable, "-m", "gymwire_server"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def assert_one_line(self, *words):
        assert self.status != 0
        assert self.err.startswith("error: ") and self.err.count("\n") == 1, self.err
        for word in words:
            assert word in self.err


def run_process(*arguments, cwd=ROOT, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False, **options
    )
    return Result(done.returncode, done.stdout, done.stderr)

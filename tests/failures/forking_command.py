"""Runs `gymwire` commands, each in a fork of this process, which saves each the seconds of its imports."""

import json
import os
import sys

import gymwire_server.cli.replay  # noqa: F401
from gymwire_server.cli import main

for line in sys.stdin:
    arguments, variables, folder = json.loads(line)
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor, name in ((1, "out"), (2, "err")):
            os.dup2(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
        os.environ.update(variables)
        main(arguments)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

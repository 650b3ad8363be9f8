"""Repeats one run, and prints what happened in it: python -m tests.simulation SEED."""

import sys

from tests.simulation.world import World

world = World(int(sys.argv[1]))
try:
    world.run()
finally:
    print(*world.events, sep="\n")

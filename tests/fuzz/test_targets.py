"""A short, seeded run of each fuzz target, without atheris."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused(name):
    target = TARGETS[name]
    seeds = target.seeds()
    for index in range(1000):
        target.run(target.mutated(seeds[index % len(seeds)], index))

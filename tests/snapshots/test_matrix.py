import pytest

from tests.snapshots import matrix

# One worker of pytest-xdist would repeat the sweep of another, so the cases are one test.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


def test_every_family_goes_on_bit_for_bit_on_a_new_server(capsys):
    runs = matrix.sweep(matrix.CASES)
    with capsys.disabled():
        print("\n" + matrix.table(runs))
    assert matrix.faults(runs) == {}

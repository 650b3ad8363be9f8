from importlib import metadata

import pytest

from gymwire_server.snapshot_methods import distributions


@pytest.mark.parametrize(
    ("package", "distribution"),
    [("PIL", "pillow"), ("_pytest", "pytest"), ("xdist", "pytest-xdist"), ("attr", "attrs")],
)
def test_a_package_is_traced_to_a_distribution_of_another_name(package, distribution):
    assert distributions._installed(package) == {distribution: metadata.version(distribution)}


def test_a_module_that_was_never_installed_has_no_version():
    assert distributions._installed("my_own_envs") == {}

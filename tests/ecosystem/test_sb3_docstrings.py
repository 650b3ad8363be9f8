import pytest

from tests.test_docstrings import check_package


@pytest.mark.trainers
def test_public_docstrings_agree_with_their_signatures():
    check_package("gymwire.sb3")

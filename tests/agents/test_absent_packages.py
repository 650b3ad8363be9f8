"""This runs with the quick tests, whose virtual environment has neither package."""

import pytest

import gymwire


@pytest.mark.parametrize(
    ("env_id", "package"), [("gem/game:Sudoku-v0-easy", "gem-llm"), ("textarena/Sudoku-v0", "textarena")]
)
def test_the_error_names_the_package(client, env_id, package):
    with pytest.raises(gymwire.InvalidRequest, match=f"needs the package '{package}'.*does not have"):
        client.make(env_id)

"""A script's own classes and ids, on its embedded server."""

from pathlib import Path

import pytest

from tests.examples.running import run, run_blocks

pytestmark = [pytest.mark.agents, pytest.mark.usefixtures("_quiet")]


def test_a_script_hands_over_its_classes_and_may_use_any_id(tmp_path):
    script = Path(__file__).with_name("embedding_script.py")
    assert "all is well" in run(script, tmp_path, GYMWIRE_WORKERS="1")


def test_the_manuals_snippets_run(tmp_path):
    run_blocks("docs/language-agents.md", "python agents", tmp_path, GYMWIRE_WORKERS="1")

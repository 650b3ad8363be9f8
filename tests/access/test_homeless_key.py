"""Where the snapshot key is kept when the home folder cannot be written to."""

import os
import stat
import tempfile

import pytest

from gymwire_server.settings import Settings
from gymwire_server.signing import load_key
from tests.cluster.support import TALLY, Pair, start
from tests.support.proxy import Proxy


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Even root cannot make a folder inside a file."""
    (tmp_path / "home").touch()
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / f"gymwire-state-{os.geteuid()}"


def test_it_is_kept_in_a_private_temporary_folder(folder, caplog):
    assert load_key(Settings()) == load_key(Settings())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    assert str(folder) in caplog.text


@pytest.mark.parametrize("flaw", ["open to others", "a link", "another user's"])
def test_a_folder_that_someone_else_could_have_filled_is_not_used(folder, caplog, monkeypatch, flaw):
    planted = folder.with_name("planted")
    planted.mkdir(mode=0o700)
    (planted / "snapshot.key").write_text("known")
    if flaw == "a link":
        folder.symlink_to(planted)
    elif flaw == "open to others":
        planted.rename(folder).chmod(0o777)
    else:
        other = os.geteuid() + 1
        planted.rename(folder.with_name(f"gymwire-state-{other}"))
        monkeypatch.setattr(os, "geteuid", lambda: other)
    assert load_key(Settings()) != b"known"
    assert "no pool can fail over" in caplog.text


@pytest.mark.slow
def test_a_pool_fails_over_across_a_restart(folder):
    with start(snapshot_key=None) as old, Proxy(old.address) as proxy, Pair(proxy.address, TALLY, 2) as pair:
        pair.step(3)
        with start(snapshot_key=None) as new:
            old.kill()
            proxy.lead_to(new.address)
            pair.step(3)

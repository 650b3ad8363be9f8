"""What the command line says of a class with folders."""

from tests.cli.support import run_process
from tests.directories.support import started


def test_describe_names_the_folders_or_the_obstacle(server):
    found = run_process("describe", "folders/Logged-v0", "--address", server.address, "--json").json()
    assert (found["snapshot_method"], found["has_directories"]) == ("copy", True)
    assert "the files in `logs`, `workdir`" in found["snapshot_reason"]
    found = run_process("describe", "folders/WithDaemon-v0", "--address", server.address, "--json").json()
    assert found["snapshot_method"] == "none" and "still running" in found["snapshot_reason"]


def test_snapshot_gives_the_size_of_the_files(client, tmp_path):
    with started(client, "Text", "(folder / 'large').write_bytes(os.urandom(50_000))") as env:
        env.snapshot().save(tmp_path / "file")
    printed = run_process("snapshot", tmp_path / "file").out
    assert "format version 2" in printed and "folders" in printed and " 50," in printed


def test_check_passes_and_says_what_it_cannot_see(server):
    found = run_process(
        "check", "folders/Counting-v0", "--address", server.address, "--steps=20", "--json"
    ).json()
    assert found["passed"], found
    assert [finding["result"] for finding in found["findings"] if finding["check"] == "folders"] == ["note"]

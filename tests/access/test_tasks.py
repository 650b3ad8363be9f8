"""Reset options carry tasks: their text passes, and a path to something on the server does not."""

import os

import numpy as np
import pytest

from gymwire import Denied, Snapshot
from gymwire_server.policy import Policy
from gymwire_server.settings import Settings

POLICY = Policy(Settings())
TASKS = [
    {"module": "algebra"},
    {"module": "os.path", "entry_point": "has_close_elements"},
    {"files": {"main.py": "pass"}},
    {"files": {"notes.txt": "mine", "runs/test_new.py": "import x from '../../../y'", ".gitignore": "runs"}},
    {"files": ["solver.py", "lib/util.py"], "output_file": "answer.json"},
    {"path": "/no-such-folder/src/main.py", "workdir": "/no-such-folder"},
    {"path": [3, 1, 2], "operator": "/", "split": "runs", "separator": "."},
    {"url": "https://example.invalid/shop?item=3", "urls": ["http://example.invalid"]},
    {"prompt": "/brief What is 2+2?"},
    {"prompt": "/help"},
    {"prompt": "https://example.invalid/a/b.html"},
    {"prompt": "/no-such-folder/notes.txt"},
    {"prompt": "file:///no-such-folder/notes.txt"},
    {"prompt": r"C:\Users\ada\notes.txt"},
    {"prompt": "report.csv"},
    {"prompt": "Why is /etc/passwd readable by all?"},
    {"prompt": "/etc/passwd is readable by all. Why?"},
    {"prompt": "../lib is on the path; then run cd ../../.."},
    {"prompt": "~5 km/h, or ~\0 or \udcff/\0"},
    {"prompt": "// A comment\n/* and another */\nint half = 1/2;\n" * 500},
    {"messages": [{"role": "user", "content": "/think 3/4 + 1/4"}], "tests": ["runs/test_a.py::test_b"]},
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The server's folder, and its user's. It holds a file, and a folder with another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "runs").mkdir()
    for name in ("notes.txt", "runs/my log"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize("task", TASKS, ids=lambda task: ascii(task)[:50])
def test_a_task_passes(task):
    POLICY.check_no_files(task)


@pytest.mark.parametrize(
    "text",
    [
        *("{home}/notes.txt", " {home}/notes.txt\n", "{home}/runs/my log", "{home}/runs", "{home}/new"),
        *("notes.txt", "./notes.txt", "runs/my log", "runs/", "~/notes.txt", "~/new", "/{home}/notes.txt"),
        *("..", "../new", "a/../../new", "no such/../notes.txt", "/no-such-folder/..{home}/new"),
        *("../new\n", " ../new", "./notes.txt\n"),
        *("file://{home}/notes.txt", "FILE://localhost{home}/runs/my%20log", "file:notes.txt"),
        *("sqlite:///{home}/notes.txt?mode=ro", "sqlite:///notes.txt", "{home}/" + "./" * 3000 + "notes.txt"),
    ],
    ids=lambda text: text[:40],
)
def test_a_path_on_the_server_is_refused_wherever_it_stands(home, text):
    path = text.format(home=home)
    values = [path, os.fsencode(path), [{"inner": (path,)}], {7: path}, np.array([path])]
    if "/" in path:
        values.append({path: "content"})
    for value in values:
        for name in ("prompt", "files"):
            with pytest.raises(Denied, match="allow_files"):
                POLICY.check_no_files({name: value})


@pytest.mark.parametrize(
    "text", ["runs", "runs/new", "{home}/new/deeper/x", "{home}/a new name", "../a b", "/"]
)
def test_under_a_name_for_files_all_of_a_servers_folder_is_refused(home, text):
    POLICY.check_no_files({"prompt": text.format(home=home)})
    with pytest.raises(Denied, match="log_dir"):
        POLICY.check_no_files({"log_dir": text.format(home=home)})


def test_a_number_cannot_pass_for_a_file_descriptor():
    with pytest.raises(Denied, match="log_file"):
        POLICY.check_no_files({"log_file": 3})


def test_the_operator_can_exempt_all_options_and_nothing_else():
    policy = Policy(Settings(allow_files=["options"]))
    policy.check_no_files({"prompt": "notes.txt"})
    with pytest.raises(Denied):
        policy.check_arguments({"prompt": "notes.txt"})


@pytest.mark.parametrize(
    "check",
    [
        POLICY.check_arguments,
        POLICY.check_wrapper_arguments,
        lambda keywords: POLICY.check_call("configure", [], keywords),
        lambda keywords: POLICY.check_set(*keywords.popitem()),
    ],
)
def test_other_ways_in_take_a_chat_command_but_no_name_of_a_file_or_module(home, check):
    check({"prompt": "/brief What is 3/4 of notes.txt"})
    for keywords in (
        {"module": "algebra"},
        {"model": "ant.xml"},
        {"source": "https://example.invalid/ant"},
        {"prompt": f"/brief x/..{home}/new"},
    ):
        with pytest.raises(Denied, match="allow_files"):
            check(keywords)


def test_a_server_takes_tasks_and_replays_them(client):
    # Its snapshots are replays, so each restore reads these options again.
    env = client.make("LunarLander-v3")
    for task in TASKS:
        if "\udcff" not in task.get("prompt", ""):
            env.reset(seed=0, options=task)
    snapshot = Snapshot.from_bytes(env.snapshot().to_bytes())
    expected = env.step(0)[0]
    env.restore(snapshot)
    assert (env.step(0)[0] == expected).all()
    with pytest.raises(Denied, match=r'allow_files = \["prompt"\].*gymwire\.serve'):
        env.reset(options={"prompt": __file__})

"""Which values the policy takes for files. Nothing here opens one."""

import json

import numpy as np
import pytest

from gymwire import Denied, InvalidRequest
from gymwire_envs.gridmaze.maze import Maze
from gymwire_server.policy import Policy
from gymwire_server.settings import Settings
from tests.support.servers import ROOT

POLICY = Policy(Settings())


@pytest.mark.parametrize(
    "value",
    [
        *("/data/notes", "./notes", "../notes", "~/notes", "~ada/notes", "a/../../notes", r"C:\notes"),
        *("ant.xml", "ANT.XML", " /data/notes", "file://notes", b"/data/notes", "/" + "./" * 3000 + "notes"),
        *(["x", ("/data/notes",)], {"inner": {7: "/data/notes"}}, {"/data/notes": 1}),
        *(np.array(["/data/notes"]), np.array([None, "/data/notes"], object)),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_looks_like_a_path_is_refused_under_any_name(value):
    with pytest.raises(Denied, match="allow_files"):
        POLICY.check_arguments({"thing": value})


@pytest.mark.parametrize(
    "name",
    ["xml_file", "path", "fullpath", "paths", "logdir", "log_dir", "modelFile", "romfile", "module", "url"],
)
def test_any_text_is_refused_under_a_name_for_files(name):
    for value in ("plain", ["plain"], {"inner": "plain"}):
        with pytest.raises(Denied, match=name):
            POLICY.check_arguments({name: value})


def test_a_number_cannot_pass_for_a_file_descriptor():
    with pytest.raises(Denied):
        POLICY.check_arguments({"log_file": 3})


def test_relative_names_are_refused_where_they_lead_somewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POLICY.check_arguments({"first": "notes", "second": "runs/new"})
    (tmp_path / "notes").touch()
    (tmp_path / "runs").mkdir()
    for value in ("notes", "runs/new", f"{tmp_path}/two\nlines"):
        with pytest.raises(Denied):
            POLICY.check_arguments({"thing": value})


@pytest.mark.parametrize("method", ["save", "load_model", "loadROM", "saveScreenPNG", "savefig", "exec"])
def test_methods_that_sound_like_file_access_take_no_text(method):
    POLICY.check_call(method, [3], {})
    for arguments, keywords in [(["plain"], {}), ([], {"to": ["plain"]})]:
        with pytest.raises(Denied, match=method):
            POLICY.check_call(method, arguments, keywords)


def test_ordinary_use_passes():
    mazes = [path.read_text() for path in (ROOT / "examples/mazes").iterdir()]
    mazes += ["// a comment\nS . G", "S.G", ["~~~", "S~G"], {"grid": ["S~G"], "legend": {"~": "space -1"}}]
    mazes += [Maze.default().to_data(), json.dumps(Maze.default().to_data())]
    for maze in mazes:
        POLICY.check_arguments({"maze": maze})
    POLICY.check_arguments(
        {
            "mission": "pick up the red key and/or open the door.",
            "game": "montezuma_revenge",
            "env_id": "ALE/Pong-v5",
            "desc": ["SFFF", "FHFG"],
            "fen": "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1",
            "profile": "fast",
            "from_pixels": "yes",
            "agent_start_dir": 0,
            "max_path": 10,
            "use_file": False,
            "xml_file": None,
            "odd": "nul \0 and \udcff",
            "long": "word " * 5000,
            "render_mode": "rgb_array_list",
        }
    )
    for method in ("ready", "evaluate", "opening_move", "set_mission"):
        POLICY.check_call(method, ["go left"], {})


def test_the_operator_can_allow_files_by_name():
    policy = Policy(Settings(allow_files=["xml_*", "save"]))
    policy.check_arguments({"xml_file": "/data/ant.xml", "xml_parts": {"leg": "/data/leg.xml"}})
    policy.check_call("save", ["/data/notes"], {})
    with pytest.raises(Denied, match="other"):
        policy.check_arguments({"xml_file": "/data/ant.xml", "other": "/data/ant.xml"})


@pytest.mark.parametrize("mode", ["human", "human_list", np.array("human")], ids=repr)
def test_no_window_opens_on_the_server(mode):
    with pytest.raises(InvalidRequest, match="window"):
        POLICY.check_arguments({"render_mode": mode})

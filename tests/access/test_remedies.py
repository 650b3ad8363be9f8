"""A refusal gives a setting that, pasted in as it stands, allows the request and keeps what was allowed."""

import json
import re

import pytest

from gymwire import Denied
from gymwire_server.policy import Policy
from gymwire_server.settings import Settings

STRICT = {
    "allow_envs": ["CartPole-*"],
    "allow_arguments": ["xml_*", "log_dir"],
    "allow_methods": ["save", "note", "path"],
    "allow_files": ["folder"],
    "allow_wrappers": ["mine:Wrapper"],
    "builtin_wrappers": ["Clip*"],
}
REQUESTS = [
    ("allow_envs", lambda policy: policy.check_environment("ALE/Pong-v5")),
    ("allow_arguments", lambda policy: policy.check_arguments({"size": 1, "colour": "red"})),
    ("allow_methods", lambda policy: policy.check_member("world.robot._pose")),
    ("allow_methods", lambda policy: policy.check_member("get_wrapper_attr")),
    ("builtin_wrappers", lambda policy: policy.wrapper_path("FlattenObservation")),
    ("allow_wrappers", lambda policy: policy.wrapper_path("RecordVideo")),
    ("allow_wrappers", lambda policy: policy.wrapper_path("theirs:Wrapper")),
    ("allow_files", lambda policy: policy.check_arguments({"xml_file": "ant.xml", "log_dir": "runs"})),
    ("allow_files", lambda policy: policy.check_wrapper_arguments({"/data/notes": 1})),
    ("allow_files", lambda policy: policy.check_call("save", ["plain"], {})),
    ("allow_files", lambda policy: policy.check_call("note", ["/data/a"], {"also": "/data/b"})),
    ("allow_files", lambda policy: policy.check_set("path", "plain")),
    ("allow_files", lambda policy: policy.check_no_files({"task": {"files": {"a.txt": __file__}}})),
    ("allow_files", lambda policy: policy.check_no_files({__file__: 1})),
    ("allow_files", lambda policy: policy.check_no_files({'odd[0] "*"': __file__, "k" * 500: __file__})),
]


@pytest.mark.parametrize(("setting", "request_"), REQUESTS)
def test_the_setting_in_a_refusal_allows_the_request(setting, request_):
    with pytest.raises(Denied) as refusal:
        request_(Policy(Settings(**STRICT)))
    start = re.search(f"the setting {setting} = ", str(refusal.value)).end()
    value, _ = json.JSONDecoder().raw_decode(str(refusal.value), start)
    assert value[: len(STRICT[setting])] == STRICT[setting] and "*" not in value
    request_(Policy(Settings(**STRICT | {setting: value})))


def test_by_default_the_setting_is_just_the_name():
    with pytest.raises(Denied, match=re.escape('allow_files = ["xml_file"]')):
        Policy(Settings()).check_arguments({"xml_file": "ant.xml"})


def test_a_preset_has_its_own_list():
    with pytest.raises(
        Denied, match=re.escape('the preset the setting allow_arguments = ["size", "colour"]')
    ):
        Policy(Settings()).check_arguments({"colour": "red"}, allowed=["size"])


def test_a_long_list_is_not_repeated():
    policy = Policy(Settings(allow_envs=[f"Game{number}-v0" for number in range(500)]))
    with pytest.raises(Denied, match=r'add "Pong-v0" to allow_envs in the server\'s settings$'):
        policy.check_environment("Pong-v0")


def test_no_setting_is_offered_where_none_would_help():
    with pytest.raises(Denied, match="whatever allow_envs says"):
        Policy(Settings()).check_environment("gymwire/Remote-v0")
    with pytest.raises(Denied, match=r"did you mean 'ClipReward'\?\)$"):
        Policy(Settings()).wrapper_path("ClipRewards")

"""Errors that say what was wrong, and what to do."""

import numpy as np
import pytest

import gymwire
from gymwire import Denied, InvalidRequest
from tests.waiting.support import own_server


def test_the_file_check_names_the_slot_and_the_value():
    with own_server(allow_files=None) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("waiting/Blocking-v0", 9)
        with pytest.raises(Denied, match=r"'answer' in the options of slot 7 .*: 'README\.md'"):
            envs.reset(options=[{"answer": "README.md"}, {"answer": "x"}], env_ids=[7, 2])
        with pytest.raises(Denied, match=r": '\.\./\\x1ba{96}'\.\.\."):
            envs.reset(options={"answer": "../\x1b" + "a" * 200})


def test_bad_env_ids(client):
    envs = client.make_vec("CartPole-v1", 3)
    envs.reset(seed=0)
    for empty in ([], np.array([], int)):
        with pytest.raises(InvalidRequest, match="env_ids is empty"):
            envs.reset(env_ids=empty)
    with pytest.raises(InvalidRequest, match="distinct"):
        envs.reset(env_ids=[2, 2])
    assert envs.fork(env_ids=[2, 2, 0, 2]).snapshot() == envs.snapshot()[[2, 2, 0, 2]]


def test_an_id_of_gem_without_its_prefix(client):
    for make in (client.make, gymwire.make):
        with pytest.raises(InvalidRequest, match="write 'gem/game:Sudoku-v0'"):
            make("game:Sudoku-v0")


def test_the_clients_limit_on_nesting_is_not_taken_for_the_setting(client):
    nested = []
    for _ in range(30):
        nested = [nested]
    with pytest.raises(InvalidRequest, match="no server's max_depth"):
        client.make("CartPole-v1").reset(options={"task": nested})

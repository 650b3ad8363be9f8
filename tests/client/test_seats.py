import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gymwire
from tests.support.envs import Comings

PLAYER = """
import sys, gymwire
seat, column = gymwire.attach(sys.argv[1]), int(sys.argv[2])
for episode in range(2):
    seat.reset()
    for agent in seat.agent_iter():
        _, reward, terminated, _, _ = seat.last()
        if terminated:
            print(agent, reward)
        seat.step(None if terminated else column)
"""


def test_two_processes_play_connect_four(client):
    game = client.make_aec("classic/connect_four-v3")
    game.reset(seed=0)
    players = [
        subprocess.Popen(
            [sys.executable, "-c", PLAYER, game.open_seat(agent), str(column)],
            stdout=subprocess.PIPE,
            text=True,
        )
        for column, agent in enumerate(game.possible_agents)
    ]
    try:
        assert [player.communicate(timeout=100)[0] for player in players] == [
            "player_0 1\n" * 2,
            "player_1 -1\n" * 2,
        ]
    finally:
        for player in players:
            player.kill()
    assert game.observe("player_0")["observation"].sum() == 7


def test_seats_see_only_their_own_agents_which_come_and_go(client):
    game, local = client.make_parallel("test/Comings-v0"), Comings()
    groups = [[0, "steady"], [("late", 1)]]
    seats = [gymwire.attach(game.open_seat(agents)) for agents in groups]

    def play(seat):
        seat.reset()
        steps = []
        while seat.agents:
            steps.append(seat.step(dict.fromkeys(seat.agents, 3)))
        return steps

    with ThreadPoolExecutor() as threads:
        played = list(threads.map(play, seats))
    local.reset()
    steps = [local.step(dict.fromkeys(local.agents, 3)) for _ in range(6)]
    for seat, agents, own, expected in zip(seats, groups, played, [steps[:5], steps[2:]], strict=True):
        assert seat.possible_agents == agents
        assert own == [
            tuple({a: v for a, v in table.items() if a in agents} for table in step) for step in expected
        ]


def test_what_a_seat_and_its_host_cannot_do(client):
    game = client.make_parallel("mpe/simple_speaker_listener-v4")
    game.reset(seed=0)
    saved = game.snapshot()
    seat = gymwire.attach(game.open_seat("speaker_0"))
    seat.reset()
    for peek in (
        seat.state,
        seat.snapshot,
        seat.render,
        seat.fork,
        lambda: seat.restore(saved),
        lambda: seat.get_attr("world"),
        lambda: seat.reset(seed=1),
        lambda: seat.open_seat("listener_0"),
        lambda: seat.rollout(saved),
    ):
        with pytest.raises(gymwire.Denied, match="seat"):
            peek()
    assert not hasattr(seat, "state_space")
    for mistake, cause in (
        (lambda: seat.step({"speaker_0": 0, "listener_0": 0}), "listener_0"),
        (lambda: seat.step({}), "speaker_0"),
        (lambda: seat.step({"speaker_0": 99}), "speaker_0"),
        (lambda: game.open_seat("speaker_0"), "already"),
        (lambda: game.open_seat("nobody"), "nobody"),
        (game.reset, "seats"),
    ):
        with pytest.raises(gymwire.InvalidRequest, match=cause):
            mistake()


def test_a_silent_seat_is_named_and_the_game_can_go_on(client):
    game = client.make_parallel("gymwire/Signaling-v0")
    game.reset()
    speaker = gymwire.attach(game.open_seat("speaker"))
    listener = gymwire.attach(game.open_seat("listener", timeout=0.2))
    speaker.reset()
    listener.reset()
    with pytest.raises(gymwire.SeatTimeout, match="listener"):
        speaker.step({"speaker": [0]})
    with ThreadPoolExecutor() as threads:
        heard = threads.submit(listener.step, {"listener": [0]})
        while True:
            try:
                assert speaker.step({"speaker": [1]})[1] == {"speaker": 1.0}
                break
            except gymwire.SeatTimeout:
                continue
        assert heard.result()[0]["listener"].tolist() == [1.0]


def test_a_turn_based_seat_waits_on_after_a_timeout(client):
    game = client.make_aec("classic/tictactoe-v3")
    game.reset()
    first, second = (gymwire.attach(game.open_seat(agent, timeout=0.2)) for agent in game.possible_agents)
    first.reset()
    with pytest.raises(gymwire.SeatTimeout, match="player_2"):
        first.step(0)
    with pytest.raises(gymwire.InvalidRequest, match="turn"):
        first.step(1)
    second.reset()
    with pytest.raises(gymwire.SeatTimeout, match="player_1"):
        second.step(4)
    first.wait()
    assert first.last()[0]["action_mask"].sum() == 7
    game.close()
    with pytest.raises(gymwire.EnvLost):
        first.step(1)

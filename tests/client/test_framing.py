"""Frames that grpcio never sends, but a proxy may."""

import hpack
import pytest

import gymwire
from gymwire._transport.grpc_stream import GrpcStream
from gymwire._transport.stream import Broken

DATA, HEADERS, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 4, 6, 7, 8, 9


def frame(kind, payload=b"", flags=0, stream=1):
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload


def message(content):
    return b"\0" + len(content).to_bytes(4, "big") + content


def data_sent(stream):
    raw, total = stream.outgoing(), 0
    while raw:
        length = int.from_bytes(raw[:3], "big")
        assert length <= 16_384
        total, raw = total + length * (raw[3] == DATA), raw[9 + length :]
    return total


@pytest.fixture
def stream():
    opened = GrpcStream("localhost", False, None)
    opened.outgoing()
    return opened


def test_messages_survive_padding_and_any_split(stream):
    content = message(b"one") + message(b"") + message(b"three")
    raw = frame(DATA, b"\2" + content[:6] + b"xx", flags=8) + frame(99, b"?") + frame(DATA, content[6:])
    for byte in raw:
        stream.receive(bytes([byte]))
    assert list(stream.inbox) == [b"one", b"", b"three"]


def test_sending_keeps_within_both_windows(stream):
    stream.receive(frame(SETTINGS, (4).to_bytes(2, "big") + (100).to_bytes(4, "big"), stream=0))
    stream.send(bytes(200_000))
    assert data_sent(stream) == 100
    stream.receive(frame(WINDOW_UPDATE, (10**6).to_bytes(4, "big")))
    assert data_sent(stream) == 65_535 - 100
    stream.receive(frame(WINDOW_UPDATE, (10**6).to_bytes(4, "big"), stream=0))
    assert data_sent(stream) == 200_005 - 65_535


def test_a_ping_is_answered(stream):
    stream.receive(frame(PING, b"12345678", stream=0))
    assert stream.outgoing() == frame(PING, b"12345678", flags=1, stream=0)


def test_a_refusal_in_continued_headers(stream):
    block = hpack.Encoder().encode([(":status", "200"), ("grpc-status", "7"), ("grpc-message", "not%20you")])
    stream.receive(frame(HEADERS, b"\1" + bytes(5) + block[:4] + b"x", flags=0x28))
    with pytest.raises(gymwire.Denied, match="not you"):
        stream.receive(frame(CONTINUATION, block[4:], flags=4))


def test_only_the_server_s_own_bytes_and_an_upload_s_progress_are_signs_of_life(stream):
    from_a_proxy = [
        frame(SETTINGS, stream=0),
        frame(PING, bytes(8), stream=0),
        frame(PING, bytes(8), flags=1, stream=0),
        frame(WINDOW_UPDATE, (40).to_bytes(4, "big")),
        frame(WINDOW_UPDATE, (40).to_bytes(4, "big"), stream=0),
    ]
    assert not any(stream.receive(raw) for raw in from_a_proxy)
    assert stream.receive(frame(WINDOW_UPDATE, (16_384).to_bytes(4, "big")))
    slow = frame(DATA, message(bytes(300)))
    assert all(stream.receive(slow[start : start + 100]) for start in range(0, len(slow), 100))


@pytest.mark.parametrize("last_stream", [1, 2**31 - 1])
def test_the_stream_goes_on_after_a_graceful_goaway(stream, last_stream):
    stream.receive(frame(GOAWAY, last_stream.to_bytes(4, "big") + bytes(4) + b"reloading", stream=0))
    stream.receive(frame(DATA, message(b"more")))
    stream.send(b"still")
    assert (list(stream.inbox), data_sent(stream)) == ([b"more"], 10)


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        *((status, gymwire.Denied, "proxy refused") for status in ("401", "403")),
        *((status, Broken, "no server is available") for status in ("429", "502", "503", "504")),
        ("404", Broken, "no route"),
    ],
)
def test_a_proxy_s_statuses(stream, status, kind, words):
    with pytest.raises(kind, match=f"{words}.*{status}"):
        stream.receive(frame(HEADERS, hpack.Encoder().encode([(":status", status)]), flags=4))


@pytest.mark.parametrize(
    "raw",
    [
        b"HTTP/1.1 400 Bad Request\r\n",
        frame(GOAWAY, bytes(8), stream=0),
        frame(GOAWAY, (1).to_bytes(4, "big") + (2).to_bytes(4, "big"), stream=0),
        frame(GOAWAY, b"short", stream=0),
        frame(HEADERS, b"\xff", flags=4),
        frame(SETTINGS, b"odd"),
    ],
)
def test_other_peers_break_the_stream(stream, raw):
    with pytest.raises(Broken):
        stream.receive(raw)

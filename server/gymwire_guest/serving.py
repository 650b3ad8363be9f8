"""The guest's side of the channel. A request is a verb and its arguments, and a reply is one `_outcome`.

Before its reply, the guest sends a dict for each thing that is printed, and waits until the worker has taken it.
"""

from __future__ import annotations

import mmap
import os
import socket
import threading
import traceback
from time import perf_counter
from typing import Any, Callable

from gymwire_guest import chance, members, sharing
from gymwire_guest.channel import Channel, pack, unpack
from gymwire_guest.hosted import Hosted
from gymwire_guest.making import Maker
from gymwire_guest.streams import DESCRIPTORS, redirect_streams, stop_buffering

# After this long, a batch of steps is answered as far as it has come, so that other pools get their turn.
_SLICE_SECONDS = 0.02


class Service:
    def __init__(self, progress: memoryview) -> None:
        self._progress = progress
        self._pid = os.getpid()
        self._outside = sharing.OutsideUse()
        self._makers: dict[str, Maker] = {}
        self._hosted: dict[int, Hosted] = {}
        self._chances: dict[int, chance.Chance] = {}
        self._first_variables: dict[type, dict[str, Any]] = {}

    def answer(self, verb: str, number: int, packed: Any) -> Any:
        if verb == "step":
            return self._step_all(packed)
        arguments = unpack(packed)
        if verb == "make":
            env_id, keywords, states, entropy = arguments
            self._chances[number] = chance.Chance(states, entropy)
            loaded = self._outcome(self._load, env_id)
            made = loaded if loaded[1] else self._run(number, self._make, number, env_id, keywords)
            if made[1]:
                # The worker sends no "close" for an environment that could not be made.
                del self._chances[number]
                self._hosted.pop(number, None)
            return made
        hosted = self._hosted[number]
        if verb == "inspect":
            return self._outcome(self._inspect, number)
        if verb == "changed_variable":
            first = self._first_variables[type(hosted.layers[-1])]
            return self._outcome(sharing.changed_variable, first, hosted.layers)
        if verb == "use_space":
            outcome = self._outcome(lambda: pack(hosted.use_space(*arguments)))
            chance.clear_caches()
            return outcome
        operations: dict[str, Callable[..., Any]] = {
            "reset": hosted.reset,
            "render": hosted.render,
            "get": hosted.get,
            "call": hosted.call,
            "set": hosted.set,
            "reseed": hosted.reseed,
            "close": hosted.close,
        }
        outcome = self._run(number, lambda: pack(operations[verb](*arguments)))
        if verb == "close":
            del self._hosted[number], self._chances[number]
        return outcome

    def _load(self, env_id: str) -> None:
        if env_id not in self._makers:
            self._makers[env_id] = Maker(env_id)
            chance.clear_caches()

    def _make(self, number: int, env_id: str, keywords: dict[str, Any]) -> Any:
        hosted = self._hosted[number] = Hosted(self._makers[env_id], keywords)
        simulator = type(hosted.layers[-1])
        if simulator not in self._first_variables:
            self._first_variables[simulator] = sharing.read_variables(hosted.layers)
        return pack(hosted.describe())

    def _inspect(self, number: int) -> Any:
        hosted, own = self._hosted[number], self._chances[number]
        return pack(
            {
                "generators": hosted.generator_digest() + own.state(),
                "has_generator": bool(hosted.generators()) or own.has_drawn,
            }
        )

    def _step_all(self, steps: list[tuple[Any, ...]]) -> list[Any]:
        """A step is an environment's number and its action. One without an action is an autoreset."""
        outcomes, deadline = [], perf_counter() + _SLICE_SECONDS
        for position, step in enumerate(steps):
            self._progress[0] = position
            hosted = self._hosted[step[0]]
            if len(step) == 1:
                outcomes.append(self._run(step[0], hosted.autoreset))
            else:
                outcomes.append(self._run(step[0], hosted.step, unpack(step[1])))
            if perf_counter() > deadline:
                break
        return outcomes

    def _run(self, number: int, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any, str]:
        own = self._chances[number]
        own.enter()
        try:
            return self._outcome(function, *arguments)
        finally:
            own.leave()

    def _outcome(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any, str]:
        """The result, the error, and what was touched outside this process."""
        self._outside.found = ""
        try:
            result, failure = function(*arguments), None
        except BaseException as error:
            if self._pid != os.getpid():
                os._exit(error.code if isinstance(error, SystemExit) and type(error.code) is int else 1)
            bases = [base.__name__ for base in members.KNOWN_ERRORS if isinstance(error, base)]
            result, failure = None, (type(error).__name__, bases, str(error), traceback.format_exc())
        # A child that the environment has forked must not go on as a second guest.
        if self._pid != os.getpid():
            os._exit(0)
        return result, failure, self._outside.found


class _Output:
    """Has the worker print for the guest, since it knows the pool and the slot.

    Attributes:
        is_heard: The worker is waiting for an answer, and so takes output too.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._own_thread = os.getpid(), threading.get_ident()
        self.is_heard = False

    def forward(self, stream: str, data: bytes | None) -> None:
        if self.is_heard and (os.getpid(), threading.get_ident()) == self._own_thread:
            # A finalizer or a signal handler may print in the middle of this exchange.
            self.is_heard = False
            self._channel.send({"stream": stream, "data": data})
            self._channel.receive()
            self.is_heard = True
        elif data:
            os.write(DESCRIPTORS[stream], data)


def serve(connected: socket.socket, progress_descriptor: int) -> None:
    progress = memoryview(mmap.mmap(progress_descriptor, 8)).cast("q")
    os.close(progress_descriptor)
    chance.take_over_entropy()
    channel, service = Channel(connected), Service(progress)
    output = _Output(channel)
    redirect_streams(output.forward)
    while True:
        try:
            request = channel.receive()
        except (EOFError, ConnectionError):
            return
        output.is_heard = True
        answer = service.answer(*request)
        stop_buffering()
        output.is_heard = False
        channel.send(answer)

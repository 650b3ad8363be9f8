"""One simulated run: some servers, a blocking user and an asyncio one, and faults. Its seed decides it all."""

import asyncio
import gc
import itertools
import logging
import random
from contextlib import ExitStack, suppress
from unittest.mock import patch

import gymwire
from gymwire._portable import time_limit
from gymwire._remote import direct_port
from gymwire._remote.direct import DirectPath
from gymwire_server.worker.knowledge import knowledge_of
from tests.simulation.client_io import BALANCER, SimulatedAsyncIo, SimulatedBlockingIo
from tests.simulation.clock import Clock, Hang, Loop
from tests.simulation.faults import Faults
from tests.simulation.hosts import Host
from tests.simulation.users import User
from tests.simulation.workers import SimulatedWorker
from tests.support.interrupts import interrupted
from tests.support.warning_filters import all_warnings

ROUNDS = 60
# Every fault passes far sooner.
_HANG_SECONDS = 300


class SimulationFailure(AssertionError):
    pass


class World:
    """
    Attributes:
        events: Each call and fault, with its simulated time.
    """

    def __init__(self, seed):
        self.seed, self.draw = seed, random.Random(seed)
        self._seeds = itertools.count(seed << 32)
        self.clock = Clock()
        self.loop = Loop(self.clock)
        self.faults = Faults(self)
        self.note_delivery, self.note_worker_start = self.faults.note_delivery, self.faults.note_worker_start
        self.events, self._tasks = [], []
        self.hosts = [
            Host(self, f"host{index}", workers=self.draw.randint(1, 2), step_timeout=5, lease_seconds=30)
            for index in range(self.draw.randint(1, 3))
        ]

    def next_seed(self):
        return next(self._seeds)

    def host(self, name):
        return next(host for host in self.hosts if host.name == name)

    def note(self, event):
        self.events.append(f"{self.clock.now:.6f} {event}")

    def spawn(self, work):
        self._tasks.append(task := self.loop.create_task(work))
        return task

    def run(self):
        """Raises `SimulationFailure` if a result is wrong, a slot is lost, or a call hangs."""
        with self._simulating():
            try:
                self._play()
                self._check_for_stray_errors()
            except (Exception, Hang) as error:
                story = "\n".join(self.events[-15:])
                raise SimulationFailure(
                    f"{error!r:.300}, after:\n{story}\nRepeat it with: python -m tests.simulation {self.seed}"
                ) from error
            finally:
                self._stop()
        return self

    def _simulating(self):
        stack = ExitStack()
        stack.enter_context(self.clock.installed())
        stack.enter_context(patch("gymwire_server.front.workers.WorkerProcess", self._new_worker))
        stack.enter_context(patch.object(random.SystemRandom, "random", lambda _: self.draw.random()))
        stack.enter_context(patch("gc.freeze", lambda: None))
        stack.enter_context(patch.object(DirectPath, "_open_sockets", 0))
        stack.enter_context(patch.object(logging.getLogger("gymwire"), "handle", self._note_log))
        stack.enter_context(all_warnings("ignore"))
        direct_port._ports.clear()
        knowledge_of.cache_clear()
        # A collection would run finalizers at moments that the seed does not decide.
        gc.disable()
        stack.callback(gc.enable)
        return stack

    def _new_worker(self, settings, *arguments):
        return SimulatedWorker(self.host(settings.host), settings, *arguments)

    def _note_log(self, record):
        self.note(f"log: {record.getMessage()}")
        if record.levelno >= logging.ERROR:
            self.loop.errors.append({"message": record.getMessage(), "exception": record.exc_info[1]})

    def _check_for_stray_errors(self):
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()
        for context in self.loop.errors:
            raise AssertionError(context["message"]) from context.get("exception")

    def _client(self, kind, io):
        is_balanced = self.draw.random() < 0.2
        names = [BALANCER] if is_balanced else [host.name for host in self.hosts]
        client = kind(
            [f"{name}:50051" for name in names], transport=self.draw.choice(["auto", "auto", "grpc"])
        )
        getattr(client, "_inner", client)._io = io
        return client

    def _play(self):
        for host in self.hosts:
            self.spawn(host.run())
        self.loop.run_until_complete(asyncio.sleep(1))
        blocking_io = SimulatedBlockingIo(self)
        blocking = User(self.next_seed()).operations(self._client(gymwire.Client, blocking_io))
        awaiting = User(self.next_seed()).operations(
            self._client(gymwire.aio.AsyncClient, SimulatedAsyncIo(self))
        )
        blocking_result = awaited_result = None
        for _ in range(ROUNDS):
            self.clock.deadline = self.clock.now + _HANG_SECONDS
            self.faults.plan_round()
            task = self.spawn(self._run_awaited(awaiting.send(awaited_result)))
            blocking_result = self._run_blocking(blocking.send(blocking_result))
            blocking_io.idle(until=task)
            awaited_result = task.result()
            if self.draw.random() < 0.1:
                blocking_io.idle(until=self.spawn(asyncio.sleep(self.draw.uniform(0, 5))))
        # Each checks a result as it is sent.
        blocking.send(blocking_result), awaiting.send(awaited_result)

    def _run_blocking(self, operation):
        while True:
            self.note(f"blocking {operation.name}")
            with suppress(gymwire.Unavailable):
                if self.draw.random() < 0.6:
                    return operation.start()
                was_interrupted, result = interrupted(int(2 ** self.draw.uniform(3, 11)), operation.start)
                if not was_interrupted:
                    return result
                self.faults.may_strike("interrupt")
            self.loop.run_until_complete(asyncio.sleep(self.draw.choice([0, 0.01, 0.5])))

    async def _run_awaited(self, operation):
        while True:
            self.note(f"asyncio {operation.name}")
            patience = None if self.draw.random() < 0.85 else 2 ** self.draw.uniform(-12, 3)
            try:
                async with time_limit(patience):
                    return await operation.start()
            except TimeoutError:
                self.faults.may_strike("cancel")
            except gymwire.Unavailable:
                await asyncio.sleep(0.1)

    def _stop(self):
        self.clock.deadline = float("inf")
        self.note_delivery = self.note_worker_start = lambda *_: None
        for host in self.hosts:
            host.kill()
        # A hang may have left a request to stop in the loop.
        self.loop.stop()
        self.loop.run_forever()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=10))
        self.loop.close()

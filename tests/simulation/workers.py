"""The real worker, run turn by turn inside the simulation, behind the front's real `WorkerProcess`."""

import errno
import os
import signal
import socket
from contextlib import ExitStack
from types import SimpleNamespace

from gymwire_server.front.process import WorkerProcess
from gymwire_server.policy import Policy
from gymwire_server.shared_memory.counters import Counters
from gymwire_server.shared_memory.files import anonymous_file
from gymwire_server.shared_memory.shard_table import ROW_BYTES, ShardTable
from gymwire_server.worker.factory import Context
from gymwire_server.worker.jobs import Jobs
from gymwire_server.worker.loop import Worker
from gymwire_server.worker.pipe import Pipe
from gymwire_server.worker.pulse import Pulse
from gymwire_server.worker_protocol import PULSE_BYTES, STARTED
from tests.simulation.network import CLOSED, Wire

# More rows of the shard table than any simulated server uses.
_TABLE_BYTES = 512 * ROW_BYTES


def read_all(connected):
    """What has come so far, and whether the peer has closed."""
    data = b""
    try:
        while chunk := connected.recv(1 << 16):
            data += chunk
    except BlockingIOError:
        return data, False
    except ConnectionError:
        pass
    return data, True


class SimulatedWorker(WorkerProcess):
    """Its sockets are real, but only as buffers: the simulation decides when bytes move, and when it runs.

    Attributes:
        frozen_until: It takes no turn before this time.
        fuse: It dies at this many more readings of the clock, in the middle of whatever it is doing.
        leaked_bytes: All the memory that it seems to use.
    """

    def __init__(self, host, *arguments):
        self._host, self._world = host, host.world
        self.is_alive, self._has_turn = True, False
        self.frozen_until, self.fuse, self.leaked_bytes = 0.0, None, 0
        self._worker = self._memory_at_death = None
        self._owned = ExitStack()
        super().__init__(*arguments)

    def _spawn(self, shared):
        world, own = self._world, self._owned.enter_context
        if world.clock.now < self._host.no_descriptors_until:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        self._shared_files = shared
        self._pulse_memory = bytearray(PULSE_BYTES)
        self._pulse, self.counters = memoryview(self._pulse_memory).cast("q"), Counters()
        self._process = SimpleNamespace(pid=0, poll=self._exit_code, wait=self._exit_code)
        self._front_end, self._worker_end = map(own, socket.socketpair())
        self._front_end.setblocking(False)
        self._handoffs, self._their_handoffs = socket.socketpair(type=socket.SOCK_DGRAM)
        own(self._their_handoffs)
        self._logs = own(open(os.dup(shared.logs), "r+b"))  # noqa: SIM115
        self._to_worker, self._to_front = Wire(world), Wire(world)
        self._to_worker.deliver, self._to_front.deliver = self._reach_worker, self._reach_front
        # Its first message must be there when it starts, for it cannot wait.
        self._outbox.resume(SimpleNamespace(write=self._front_end.sendall))
        self.connection_made(SimpleNamespace(write=self._to_worker.send, abort=lambda: None))
        world.loop.call_later(world.draw.uniform(0.2, 0.8), self._start)
        self._watch_soon()
        self._host.workers.append(self)
        world.note_worker_start(self)

    def _exit_code(self, *_):
        return None if self.is_alive else -signal.SIGKILL

    def memory_bytes(self):
        return self.leaked_bytes

    def _kill_process_group(self):
        self.die()

    def _stop_reading_lines(self):
        """It never began."""

    def hand_over(self, connected, handoff):
        super().hand_over(connected, handoff)
        self.wake()

    def _start(self):
        if not self.is_alive:
            return
        pipe = Pipe(self._worker_end)
        settings, signer, _ = pipe.receive()
        context = Context(settings, Policy(settings), signer, Pulse(self._pulse_memory))
        table = ShardTable(self._shared_files.shard_table)
        jobs = Jobs(context, table, self._logs.fileno(), self.counters)
        self._worker = Worker(pipe, self._their_handoffs, context, jobs)
        pipe.send((STARTED, ""))
        self._worker._take_front_jobs()
        self._send_output()
        self.wake()

    def _reach_worker(self, data):
        if self.is_alive:
            self._front_end.sendall(data)
            self.wake()

    def _reach_front(self, data):
        if data is CLOSED:
            self.connection_lost(None)
        elif self.death is None:
            self.data_received(data)

    def wake(self):
        if self._worker is not None and not self._has_turn:
            self._has_turn = True
            self._world.loop.call_later(1e-4, self._take_turn)

    def _take_turn(self):
        clock = self._world.clock
        if not self.is_alive:
            return
        if self.frozen_until > clock.now:
            self._world.loop.call_at(self.frozen_until + 1e-4, self._take_turn)
            return
        self._has_turn = False
        if self.fuse is not None:
            clock.on_reading = self._burn_fuse
        clock.slept = 0.0
        try:
            was_busy = self._worker.take_turn(self._worker._selector.select(0))
        finally:
            clock.on_reading = None
        if clock.slept:
            # A slow step holds up its own worker, and not the network or the other processes.
            self.frozen_until = clock.now
            clock.now -= clock.slept
        if self._memory_at_death is not None:
            self._undo_what_followed_death()
            self.die()
        elif was_busy:
            self._send_output()
            self.wake()

    def _send_output(self):
        if data := read_all(self._front_end)[0]:
            self._to_front.send(data)
        self._host.send_direct_output()

    def _burn_fuse(self):
        """The turn cannot be stopped, so it runs on, and all that others could see of the rest is undone."""
        self.fuse -= 1
        if self.fuse > 0:
            return
        self._world.clock.on_reading = self.fuse = None
        if not self._world.faults.may_strike("kill_worker_at_work"):
            return
        self._send_output()
        table = os.pread(self._shared_files.shard_table, _TABLE_BYTES, 0)
        self._memory_at_death = table, bytes(self._pulse_memory)
        with anonymous_file("lost writes") as nowhere:
            os.dup2(nowhere.fileno(), self._logs.fileno())

    def _undo_what_followed_death(self):
        table, self._pulse_memory[:] = self._memory_at_death
        os.pwrite(self._shared_files.shard_table, table, 0)
        self._host.drop_direct_output()

    def die(self):
        if not self.is_alive:
            return
        self.is_alive = False
        if self._worker is not None:
            for connections in self._worker._connections._by_shard.values():
                for connection in connections:
                    connection.socket.close()
            self._worker._selector.close()
        self._owned.close()
        self._to_front.send(CLOSED)
        self._host.send_direct_output()

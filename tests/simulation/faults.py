"""Decides which faults strike, and when."""

from collections import Counter

from tests.simulation.hosts import MAX_WORKER_BYTES

# gymwire takes a request to be the cause once it has outlived this many workers or servers, and then reports
# an error by design. A round stays below that, so that any error but `Unavailable` is a failure.
_MAX_KILLS_AT_WORK, _MAX_OUTAGES = 3, 2
_OUTAGES = ("kill_server", "drain_server", "isolate_server", "exhaust_descriptors")
_OTHERS = (
    *("cut_connection", "cut_all_connections", "hold_connection"),
    *("kill_worker", "kill_worker_at_work", "kill_starting_worker", "freeze_worker", "leak_memory"),
)
KINDS = (*_OUTAGES, *_OTHERS, "interrupt", "cancel")


class Faults:
    """
    Attributes:
        struck: How many of each kind have struck.
    """

    def __init__(self, world):
        self._world, self._draw = world, world.draw
        self.struck, self._in_round = Counter(), Counter()
        self._countdowns = []
        self._starts_to_kill = 0
        # Runs differ in their mix, since a rare bug may need the absence of some faults.
        self._kinds = self._draw.sample([*_OUTAGES, *_OTHERS], self._draw.randint(2, 12))
        # The moment of this one matters most, so it needs many tries.
        self._kinds += ["kill_worker_at_work"] * self._draw.randint(0, 6)

    def plan_round(self):
        """Later faults of a round mostly fall into the recovery from its first."""
        self._in_round.clear()
        for _ in range(self._draw.choice([0, 0, 1, 1, 2, 3, 4])):
            kind = self._draw.choice(self._kinds)
            if self._draw.random() < 0.2:
                self._world.loop.call_later(self._draw.uniform(0, 2), self._strike, kind)
            else:
                self._countdowns.append([int(2 ** self._draw.uniform(0, 6)), kind])

    def note_delivery(self):
        for countdown in list(self._countdowns):
            countdown[0] -= 1
            if countdown[0] <= 0:
                self._countdowns.remove(countdown)
                self._strike(countdown[1])

    def note_worker_start(self, worker):
        if self._starts_to_kill:
            self._starts_to_kill -= 1
            self._world.loop.call_later(0.1, self._kill_if_alive, worker, "kill_starting_worker")

    def may_strike(self, kind):
        """Counts the fault, unless the round has had its share."""
        if kind == "kill_worker_at_work" and self._in_round[kind] >= _MAX_KILLS_AT_WORK:
            return False
        if kind in _OUTAGES and sum(self._in_round[outage] for outage in _OUTAGES) >= _MAX_OUTAGES:
            return False
        self._in_round[kind] += 1
        self.struck[kind] += 1
        self._world.note(kind)
        return True

    def _strike(self, kind):
        hosts = [host for host in self._world.hosts if host.service is not None]
        if not hosts:
            return
        in_use = [host for host in hosts if not host.service.is_empty()]
        host = self._draw.choice(in_use or hosts)
        if kind in _OUTAGES:
            if self.may_strike(kind):
                self._start_outage(kind, host)
        elif "connection" in kind:
            if (channels := host.open_channels()) and self.may_strike(kind):
                self._harm_connections(kind, channels)
        elif workers := host.live_workers():
            self._harm_worker(kind, self._draw.choice(workers))

    def _later(self, *seconds):
        return self._world.clock.now + self._draw.choice(seconds)

    def _start_outage(self, kind, host):
        match kind:
            case "kill_server":
                host.kill()
            case "drain_server":
                host.drain()
            case "isolate_server":
                host.unreachable_until = self._later(0.5, 5, 12, 40)
            case "exhaust_descriptors":
                host.no_descriptors_until = self._later(0.3, 3, 15)
                for worker in host.live_workers():
                    worker.die()

    def _harm_connections(self, kind, channels):
        channel = self._draw.choice(channels)
        match kind:
            case "cut_connection":
                channel.cut()
            case "cut_all_connections":
                for each in channels:
                    each.cut()
            case "hold_connection":
                self._draw.choice([channel.up, channel.down]).held_until = self._later(0.1, 3.2, 5, 10_000)

    def _harm_worker(self, kind, worker):
        match kind:
            case "kill_worker":
                self._kill_if_alive(worker, kind)
            case "kill_worker_at_work":
                worker.fuse = self._draw.randint(1, 40)
            case "kill_starting_worker":
                self._starts_to_kill = self._draw.randint(1, 4)
                self._kill_if_alive(worker, "kill_worker")
            case "freeze_worker":
                if self.may_strike(kind):
                    worker.frozen_until = self._later(0.5, 4, 10_000)
            case "leak_memory":
                if self.may_strike(kind):
                    worker.leaked_bytes = 2 * worker.leaked_bytes + 2 * MAX_WORKER_BYTES

    def _kill_if_alive(self, worker, kind):
        if worker.is_alive and self.may_strike(kind):
            worker.die()

from gymwire.wire.values import decode
from tests.support.raw_stream import RawStream
from tests.support.servers import ServerProcess


def start_server(**settings):
    defaults = {
        "imports": "tests.monitoring.envs",
        "workers": 2,
        "allow_methods": "*",
        "allow_files": "gate,film",
    }
    return ServerProcess(**defaults | settings)


class Watcher(RawStream):
    """Looks at the pools that are made after it, over a connection of its own."""

    def __init__(self, address, token=None):
        super().__init__(address, token)
        self._earlier = {pool.label for pool in self.ask(list_pools={}).pools}
        self._after = max((event.number for event in self.ask(list_events={}).events), default=0)

    def pools(self):
        return [pool for pool in self.ask(list_pools={}).pools if pool.label not in self._earlier]

    def pool(self):
        (pool,) = self.pools()
        return pool

    def workers(self):
        label = self.pool().label
        return [worker for worker in self.ask(list_pools={}).workers if label in worker.pool_labels]

    def totals(self):
        episodes = self.pools()[0].episodes
        return episodes.count, episodes.returns, episodes.steps

    def events(self, *sources):
        events = self.ask(list_events={"after": self._after}).events
        return [event for event in events if event.source in sources or not sources]

    def printed(self):
        """The slot and the text of each line of standard output."""
        return [(slot_of(event), event.text) for event in self.events("stdout")]

    def peek(self, slot=0):
        return self.ask(peek={"pool_label": self.pools()[0].label, "slot": slot})

    def observation(self, slot=0):
        response = self.peek(slot)
        assert not response.problem
        return decode(response.observation)


def slot_of(event):
    return event.slot if event.HasField("slot") else None

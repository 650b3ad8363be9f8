"""Connections that keep their order, and can be slow, held up or cut."""

import random
from collections import deque

CLOSED = object()


class Wire:
    """One direction of a connection. Its last item is `CLOSED`.

    Attributes:
        deliver: Is given each item as it arrives.
        held_until: Nothing arrives before this time.
    """

    def __init__(self, world, host=None):
        self._world, self._host = world, host
        self._draw = random.Random(world.next_seed())
        self._items = deque()
        self.deliver = lambda _: None
        self.held_until = 0.0
        self.is_closed = False

    def send(self, item):
        if self.is_closed:
            return
        self.is_closed = item is CLOSED
        self._items.append(item)
        if len(self._items) == 1:
            self._travel()

    def cut(self):
        """Some of what is under way still arrives."""
        if self.is_closed:
            return
        if self._items:
            for _ in range(self._draw.randint(1, len(self._items))):
                self._items.pop()
            self._items.append(CLOSED)
            self.is_closed = True
        else:
            self.send(CLOSED)

    def _travel(self):
        self._world.loop.call_later(self._draw.expovariate(1000), self._arrive)

    def _arrive(self):
        held_until = max(self.held_until, self._host.unreachable_until if self._host else 0.0)
        if held_until > self._world.clock.now:
            self._world.loop.call_at(held_until, self._travel)
            return
        item = self._items.popleft()
        if self._items:
            self._travel()
        self.deliver(item)
        self._world.note_delivery()


class Channel:
    """A client's connection to a host: `up` leads there, and `down` back."""

    def __init__(self, world, host):
        self.up, self.down = Wire(world, host), Wire(world, host)

    @property
    def is_open(self):
        return not (self.up.is_closed or self.down.is_closed)

    def close(self):
        self.up.send(CLOSED)

    def cut(self):
        self.up.cut()
        self.down.cut()

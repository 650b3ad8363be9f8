"""Charges an account once for each state and each file content, however many of its kept snapshots hold it."""

from __future__ import annotations

from collections import Counter, defaultdict

from gymwire.wire.contents import Content
from gymwire_server.blocks import EncodedBlock, size_of, size_of_contents
from gymwire_server.front.access import Account
from gymwire_server.front.states import States

# What it takes to hold a state once more, and to find one by its key.
_REFERENCE_BYTES, _INDEX_BYTES = 16, 200


class _Holdings:
    def __init__(self) -> None:
        self.blocks: dict[bytes, EncodedBlock] = {}
        """By key."""
        self.holders: Counter[bytes | Content] = Counter()
        """For each of those keys, and each content."""


class Charges:
    """Accounts share nothing, so that none can learn from its own charges what another has."""

    def __init__(self) -> None:
        self._holdings: defaultdict[Account, _Holdings] = defaultdict(_Holdings)

    def shared(self, account: Account, states: States) -> States:
        """The same states, in the blocks that the account has of them already."""
        held = self._holdings[account].blocks
        return States([held.get(block.key) or states.by_key.get(block.key, block) for block in states.blocks])

    def take(self, account: Account, other_bytes: int, states: States) -> None:
        """Takes room for `other_bytes` and for what is new to the account in `states`, or for nothing."""
        account.take(max_snapshot_bytes=other_bytes + self._unheld_bytes(account, states))
        self._hold(account, states)

    def give_back(self, account: Account, other_bytes: int, states: States) -> None:
        holdings = self._holdings[account]
        for part in _shared_parts(states):
            holdings.holders[part] -= 1
            if not holdings.holders[part]:
                del holdings.holders[part]
                if isinstance(part, bytes):
                    del holdings.blocks[part]
        account.give_back(max_snapshot_bytes=other_bytes + self._unheld_bytes(account, states))

    def shrink(self, account: Account, before: States, after: States) -> None:
        """`after` is a part of `before`. This never fails for want of room."""
        size = _own_bytes(after)
        self._hold(account, after)
        self.give_back(account, -size, before)

    def _hold(self, account: Account, states: States) -> None:
        holdings = self._holdings[account]
        holdings.holders.update(_shared_parts(states))
        for key, block in states.by_key.items():
            holdings.blocks.setdefault(key, block)

    def _unheld_bytes(self, account: Account, states: States) -> int:
        holders = self._holdings[account].holders
        blocks = [block for key, block in states.by_key.items() if key not in holders]
        contents = [content for content in states.contents.values() if content not in holders]
        return _own_bytes(states) + size_of(blocks) + _INDEX_BYTES * len(blocks) + size_of_contents(contents)


def _shared_parts(states: States) -> list[bytes | Content]:
    return [*states.by_key, *states.contents.values()]


def _own_bytes(states: States) -> int:
    return sum(_REFERENCE_BYTES if block.key else block.size for block in states.blocks)

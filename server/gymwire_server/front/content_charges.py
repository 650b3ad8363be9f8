"""Charges an account once for each file content, however many of its kept snapshots hold it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection

from gymwire.wire.contents import Content
from gymwire_server.blocks import size_of_contents
from gymwire_server.front.access import Account


class ContentCharges:
    """Accounts share no charges, so that none can learn from its own what another has."""

    def __init__(self) -> None:
        self._holders: defaultdict[Account, Counter[Content]] = defaultdict(Counter)

    def take(self, account: Account, other_bytes: int, contents: Collection[Content]) -> None:
        """Takes room for `other_bytes` and for the contents that are new to the account, or for nothing."""
        holders = self._holders[account]
        new = [content for content in contents if content not in holders]
        account.take(max_snapshot_bytes=other_bytes + size_of_contents(new))
        if contents:
            holders.update(contents)

    def give_back(self, account: Account, other_bytes: int, contents: Collection[Content]) -> None:
        holders, unused = self._holders[account], []
        for content in contents:
            holders[content] -= 1
            if not holders[content]:
                del holders[content]
                unused.append(content)
        account.give_back(max_snapshot_bytes=other_bytes + size_of_contents(unused))

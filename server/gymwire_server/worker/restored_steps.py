"""Checks a step against the states that it is to start from, before any slot is restored."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gymwire.v1.snapshots_pb2 import Block
from gymwire_server.blocks import Blocks, Draft, Payloads, decode_blocks
from gymwire_server.worker.host import Actions, Host, Rows, refuse_unready
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.saving import CHECKPOINT


def stage_for_step(
    host: Host, rows: Rows, states: Blocks, actions: Actions, blocked_phases: Sequence[int]
) -> Work[Callable[[], None]]:
    """Gives the call that restores the rows. If it raises, for the states or the actions, nothing has changed."""
    blocks, payloads = decode_blocks(states)
    no_seeds = [None] * len(rows)
    if isinstance(host, ListHost) and host.has_same_spaces(rows, blocks):
        phases = [block.state.phase for block in blocks]
        refuse_unready(host.plan, rows, phases if len(phases) > 1 else phases * len(rows), blocked_phases)
        return (yield from host.stage(rows, blocks, payloads, no_seeds, next_actions=actions))

    yield from _check_by_restoring(host, rows, blocks, payloads, actions, blocked_phases)
    commit = yield from host.stage(rows, blocks, payloads, no_seeds)

    def commit_and_note_spaces() -> None:
        commit()
        # A step looks only for further changes.
        host.changed_spaces(rows, after_step=False)

    return commit_and_note_spaces


def _check_by_restoring(
    host: Host,
    rows: Rows,
    blocks: Sequence[Block],
    payloads: Payloads,
    actions: Actions,
    blocked_phases: Sequence[int],
) -> Work[None]:
    """For states that show only in place which actions they take. The rows are put back afterwards."""
    before, no_seeds = Draft(), [None] * len(rows)
    yield from host.save(rows, before, CHECKPOINT)
    commit = yield from host.stage(rows, blocks, payloads, no_seeds)
    try:
        commit()
        refuse_unready(host.plan, rows, host.phases(rows), blocked_phases)
        host.check_step(rows, actions)
        refusal = None
    except Exception as error:
        refusal = error
    put_back = yield from host.stage(rows, *decode_blocks(before.encode()), no_seeds)
    put_back()
    if refusal is not None:
        raise refusal

"""Restores a snapshot in a new process and plays on, for `snapshot(verify=True)`."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import numpy as np

from gymwire.v1 import snapshots_pb2 as pb
from gymwire_server.trial.isolation import allow_seconds, in_new_process
from gymwire_server.trial.jobs import FAILED, Verification
from gymwire_server.trial.playing import digest_of, takes_random_actions
from gymwire_server.trial.sandbox import Sandbox
from gymwire_server.worker.factory import Context
from gymwire_server.worker.host import Host
from gymwire_server.worker.pulse import finish
from gymwire_server.worker.shard import new_host

_MIN_STEPS = 4
_MAX_STEPS = 200
_MAX_SECONDS = 0.5


def verify(context: Context, sandbox: Sandbox, job: Verification) -> list[list[int]]:
    """The digests that follow a restore, and those that follow a second one."""
    host = new_host(context, job.plan)
    sandbox.adopt_files()
    snapshot = pb.Snapshot.FromString(job.snapshot)
    blocks, contents = snapshot.blocks[:], {content.name: content.data for content in snapshot.contents}
    rows = range(len(job.plan.slots) // host.factory.count)
    restores = 1 if any(block.state.needs_own_process for block in blocks) else 2

    def play() -> list[list[int]]:
        sandbox.building = True
        finish(host.build())
        runs = []
        for _ in range(restores):
            allow_seconds(context.settings.max_replay_seconds)
            sandbox.building = True
            sandbox.plays_randomly = False
            sandbox.refusal = None
            commit = finish(host.stage(rows, blocks, contents, [None] * len(rows)))
            commit()
            sandbox.building = False
            sandbox.plays_randomly = True
            runs.append(_play_on(host, rows, sandbox))
        finish(host.close())
        return runs

    return in_new_process(sandbox, play)


def _play_on(host: Host, rows: range, sandbox: Sandbox) -> list[int]:
    driver, generator, started = host.factory.driver, np.random.default_rng(0), perf_counter()
    lasts: dict[int, Any] = dict(zip(rows, host.listed(host.observe(rows)), strict=True))
    digests: list[int] = []
    if not takes_random_actions(host.factory.api, host.env(0)):
        return digests
    for step in range(_MAX_STEPS):
        if step >= _MIN_STEPS and perf_counter() - started > _MAX_SECONDS:
            break
        for row, phase in zip(rows, host.phases(rows), strict=True):
            allow_seconds(host.factory.context.settings.step_timeout)
            if phase == pb.PHASE_RUNNING:
                report = finish(
                    host.step([row], [driver.random_action(host.env(row), lasts[row], generator)])
                )
            else:
                report = finish(host.reset([row], [None if phase == pb.PHASE_DONE else 0], None))
            if sandbox.refusal is not None:
                return digests
            if report.failures:
                digests.append(FAILED)
            else:
                lasts[row] = host.listed(report)[0]
                digests.append(digest_of(driver.digest_fields(lasts[row])))
    return digests

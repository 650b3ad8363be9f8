"""Checks that a new instance can take over from a slot at a reset.

Equal results over part of an episode prove little. So a cut needs three things. The new instance gives
the same results so far. All that Python can see of it, and of its files, is as in the original. And new
instances have repeated enough whole episodes, which is the only evidence about a native simulator.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from gymwire.errors import GymwireError
from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods import inspection
from gymwire_server.snapshot_methods.fingerprints import fingerprint, fingerprint_files
from gymwire_server.snapshot_methods.objects import Path, path_text
from gymwire_server.trial.jobs import CutCheck, PlayedEpisode
from gymwire_server.worker.evidence import EPISODES_IF_REPLACED, EPISODES_OTHERWISE, EpisodeEvidence
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.replay import replay
from gymwire_server.worker.slot import RESET, Slot

_FILES: Path = (-1, "its files")


def fingerprint_slot(slot: Slot) -> dict[Path, Any]:
    """All that Python can see of the simulator and its files, in a form that another process can compare."""
    own_pid = fingerprint(os.getpid())
    found = {
        path: "pid" if value == own_pid else value
        for path, value in inspection.visible_state(slot.env).items()
    }
    if slot.footprint is not None:
        found[_FILES] = fingerprint_files([*slot.footprint.temporary_paths(), *slot.footprint.state_files])
    return found


def check_cut(factory: EnvFactory, number: int, check: CutCheck) -> Work[tuple[EpisodeEvidence, int]]:
    """Gives the evidence as it then stands, and how many of the untried episodes were repeated."""
    evidence, repeated = check.evidence, 0

    def replay_episode(episode: PlayedEpisode) -> Work[Slot]:
        base = episode.base.with_only(evidence.carried)
        return replay(
            factory,
            number,
            check.birth,
            base,
            episode.operations,
            notes_episodes=False,
            resets_are_checked=True,
        )

    try:
        evidence.failure = yield from _check_present(check, replay_episode)
        for episode in check.untried:
            if evidence.failure or (repeated and evidence.suffices):
                break
            instance = yield from replay_episode(episode)
            instance.close()
            if _repeats(instance, episode):
                repeated += 1
                evidence.repeated += 1
            else:
                evidence.failure = "a new instance did not repeat an episode"
    except (snapshot_methods.StateError, GymwireError) as error:
        evidence.failure = f"a new instance cannot take over at a reset: {error}"
    return evidence, repeated


def _repeats(instance: Slot, episode: PlayedEpisode) -> bool:
    return (
        instance.recorder.history is not None and instance.recorder.history.results_digest() == episode.digest
    )


def _check_present(check: CutCheck, replay_episode: Callable[[PlayedEpisode], Work[Slot]]) -> Work[str]:
    """Compares a new instance with the slot as it is now. Learns which attributes must be carried over."""
    evidence, present = check.evidence, check.present
    while True:
        instance = yield from replay_episode(present)
        try:
            seen = fingerprint_slot(instance)
            if _differences(check.fingerprints, seen) - evidence.own_paths:
                # The first is still open, so the two cannot get the same handle or path by chance.
                second = yield from replay_episode(present)
                try:
                    evidence.own_paths |= _differences(seen, fingerprint_slot(second))
                finally:
                    second.close()
            differences = _differences(check.fingerprints, seen) - evidence.own_paths
            has_same_generators = snapshot_methods.generator_digest(instance.env) == check.generator_digest
            if has_same_generators and _repeats(instance, present) and not differences:
                evidence.required = evidence.required or _episodes_required(instance)
                return ""
        finally:
            instance.close()
        handles = {path[1] for path in evidence.own_paths}
        names = {path[1] for path in differences} & present.base.attributes.keys()
        names = names - handles - evidence.carried
        if not names:
            where = f" in `{path_text(min(differences, key=len)[1:])}`" if differences else ""
            return f"it carries state from one episode into the next{where}"
        evidence.carried |= names


def _differences(first: dict[Path, Any], second: dict[Path, Any]) -> set[Path]:
    return {path for path in first.keys() | second.keys() if first.get(path) != second.get(path)}


def _episodes_required(instance: Slot) -> int:
    """Resets an instance that is about to be closed, to see which native objects outlive that."""
    if instance.doubt():
        return EPISODES_OTHERWISE
    before = inspection.native_objects(instance.env)
    instance.perform(RESET, 0, None)
    after = {id(native) for native in inspection.native_objects(instance.env)}
    is_replaced = bool(before) and not any(id(native) in after for native in before)
    return EPISODES_IF_REPLACED if is_replaced else EPISODES_OTHERWISE

"""Shortens a slot's history to the episode under way, once a new instance is shown to repeat it.

Equal results over part of an episode prove little. So a cut needs three things. The new instance gives
the same results so far. All that Python can see of it, and of its files, is as in the original. And new
instances have repeated enough whole episodes, which is the only evidence about a native simulator.
"""

from __future__ import annotations

import dataclasses
import logging
from typing import Any

from gymwire.errors import GymwireError
from gymwire_server import state
from gymwire_server.state import inspection
from gymwire_server.state.fingerprints import fingerprint_files
from gymwire_server.state.objects import Path, path_text
from gymwire_server.worker.history import Base, Episode, History
from gymwire_server.worker.knowledge import EpisodeEvidence
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.replay import replay
from gymwire_server.worker.slot import RESET, Slot

log = logging.getLogger("gymwire")
# Fewer whole episodes will do if each reset replaces every native object, for then little can carry over.
_EPISODES_IF_REPLACED, _EPISODES_OTHERWISE = 2, 8
_FILES: Path = (-1, "its files")


def cut_history(slot: Slot, number: int) -> Work[None]:
    """Leaves the history as it is if the evidence does not suffice, and undoes cuts that prove unsafe."""
    if (history := slot.history) is None:
        return
    if not slot.knowledge.episodes.failure:
        yield from _cut_if_repeated(slot, number, history)
    if slot.knowledge.episodes.failure:
        history.undo_cuts()


def is_in_doubt(evidence: EpisodeEvidence) -> bool:
    """Whether a native object outlives resets, so that some later episode may yet fail to repeat."""
    return evidence.required != _EPISODES_IF_REPLACED


def _cut_if_repeated(slot: Slot, number: int, history: History) -> Work[None]:
    evidence = slot.knowledge.episodes
    if not history.episodes or history.episodes[-1].first == 0:
        return
    untried = [episode for episode in list(history.episodes)[:-1] if not episode.was_repeated]
    if not untried and not evidence.suffices:
        return
    try:
        is_within_reach = evidence.repeated + len(untried) >= (evidence.required or 0)
        if is_within_reach:
            evidence.failure = yield from _check_present(slot, number, history)
        for episode in reversed(untried):
            if evidence.failure:
                return
            evidence.failure = yield from _check_whole_episode(slot, number, history, episode)
            if evidence.suffices:
                break
    except (state.StateError, GymwireError) as error:
        evidence.failure = f"a new instance cannot take over at a reset: {error}"
    except Exception:
        # Building one may have failed only this time, so this counts as no evidence either way.
        log.warning("could not shorten the history of %s", slot.blueprint.recipe.id, exc_info=True)
        return
    if is_within_reach and evidence.suffices and not evidence.failure:
        has_room = history.dropped is None or slot.fullness(history.dropped) < 1
        history.cut(_base_of(slot, history.episodes[-1]), may_be_undone=is_in_doubt(evidence) and has_room)


def _base_of(slot: Slot, episode: Episode) -> Base:
    carried = slot.knowledge.episodes.carried
    attributes = {name: value for name, value in episode.base.attributes.items() if name in carried}
    return dataclasses.replace(episode.base, attributes=attributes)


def _replay_episode(slot: Slot, number: int, history: History, episode: Episode) -> Work[Slot]:
    base, operations = _base_of(slot, episode), history.operations_of(episode)
    return replay(slot.blueprint, number, history.birth, base, operations, notes_episodes=False)


def _repeats(twin: Slot, episode: Episode) -> bool:
    return twin.history is not None and twin.history.results_digest() == episode.hasher.intdigest()


def _check_whole_episode(slot: Slot, number: int, history: History, episode: Episode) -> Work[str]:
    twin = yield from _replay_episode(slot, number, history, episode)
    twin.close()
    if not _repeats(twin, episode):
        return "a new instance did not repeat an episode"
    episode.was_repeated = True
    slot.knowledge.episodes.repeated += 1
    return ""


def _check_present(slot: Slot, number: int, history: History) -> Work[str]:
    """Compares a new instance with the slot as it is now. Learns which attributes must be carried over."""
    evidence, episode, original = slot.knowledge.episodes, history.episodes[-1], _visible_state(slot)
    while True:
        twin = yield from _replay_episode(slot, number, history, episode)
        try:
            seen = _visible_state(twin)
            if _differences(original, seen) - evidence.own_paths:
                # The first is still open, so the two cannot get the same handle or path by chance.
                second = yield from _replay_episode(slot, number, history, episode)
                evidence.own_paths |= _differences(seen, _visible_state(second))
                second.close()
            differences = _differences(original, seen) - evidence.own_paths
            alike = state.generator_digest(twin.env) == state.generator_digest(slot.env)
            if alike and _repeats(twin, episode) and not differences:
                if evidence.required is None:
                    evidence.required = _episodes_required(twin)
                return ""
        finally:
            twin.close()
        handles = {path[1] for path in evidence.own_paths}
        names = {path[1] for path in differences} & episode.base.attributes.keys()
        if not (names := names - handles - evidence.carried):
            where = f" in `{path_text(min(differences, key=len)[1:])}`" if differences else ""
            return f"it carries state from one episode into the next{where}"
        evidence.carried |= names


def _visible_state(slot: Slot) -> dict[Path, Any]:
    visible = inspection.visible_state(slot.env)
    if slot.footprint is not None:
        visible[_FILES] = fingerprint_files([*slot.footprint.temporary_paths(), *slot.footprint.state_files])
    return visible


def _differences(first: dict[Path, Any], second: dict[Path, Any]) -> set[Path]:
    return {path for path in first.keys() | second.keys() if first.get(path) != second.get(path)}


def _episodes_required(twin: Slot) -> int:
    """Resets a twin that is about to be closed, to see which native objects outlive that."""
    if twin.sign():
        return _EPISODES_OTHERWISE
    before = inspection.native_objects(twin.env)
    twin.perform(RESET, 0, None)
    after = {id(native) for native in inspection.native_objects(twin.env)}
    is_replaced = before and not any(id(native) in after for native in before)
    return _EPISODES_IF_REPLACED if is_replaced else _EPISODES_OTHERWISE

"""Shortens a slot's history to its latest episode, once a new instance is shown to repeat it."""

from __future__ import annotations

import copy
import logging

from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire.values import decode
from gymwire_server import snapshot_methods
from gymwire_server.trial.jobs import CutCheck, PlayedEpisode
from gymwire_server.worker.cut_checks import check_cut, fingerprint_slot
from gymwire_server.worker.evidence import EpisodeEvidence
from gymwire_server.worker.history import Episode, History
from gymwire_server.worker.pulse import Work, reraise_if_cancelled
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.trust import wait_for

log = logging.getLogger("gymwire")


def cut_history(slot: Slot, number: int) -> Work[None]:
    """Leaves the history as it is if the evidence does not suffice, and undoes cuts that prove unsafe."""
    if (history := slot.recorder.history) is None:
        return
    if not slot.knowledge.episodes.failure:
        try:
            yield from _cut_if_repeated(slot, number, history)
        except BaseException as error:
            reraise_if_cancelled(error)
            # Building an instance may have failed only this time, so this is no evidence either way.
            log.warning("could not shorten the history of %s: %r", slot.factory.spec.id, error)
    if slot.knowledge.episodes.failure:
        history.undo_cuts()


def _cut_if_repeated(slot: Slot, number: int, history: History) -> Work[None]:
    if len(history.episodes) < 2 or not _has_steps(history, history.episodes[-2]):
        return
    *complete, current = history.episodes
    # A call or an option may have a lasting effect on a native simulator. Only a whole episode after it
    # can show that it has none, so until then its episode is kept too.
    start = complete[-1] if _may_have_lasting_effect(history, complete[-1], current) else current
    if start.first == 0:
        return
    evidence, factory = slot.knowledge.episodes, slot.factory
    untried = [
        episode for episode in reversed(complete) if not episode.was_repeated and _has_steps(history, episode)
    ]
    if not untried and not evidence.suffices:
        return
    check = CutCheck(
        spec=factory.spec,
        own_arguments=factory.own_arguments,
        width=factory.count,
        birth=history.birth,
        present=PlayedEpisode(start.base, history.operations[start.first :], start.hasher.intdigest()),
        generator_digest=snapshot_methods.generator_digest(slot.env),
        fingerprints=fingerprint_slot(slot),
        untried=[
            PlayedEpisode(episode.base, history.operations_of(episode), episode.digest) for episode in untried
        ],
        evidence=copy.deepcopy(evidence),
        addresses=set(slot.footprint.addresses) if slot.footprint is not None else set(),
    )
    if slot.knowledge.is_tested:
        found, tried = yield from check_cut(factory, number, check)
    else:
        # Check in another process. Here, a second instance might truncate the first one's log file, or
        # shut down a library that both use.
        assert factory.context.trials is not None
        result = factory.context.trials.check_cut(check)
        yield from wait_for(result, factory.context.pulse, number)
        found, tried = result.result()
    for episode in untried[:tried]:
        episode.was_repeated = True
    _merge(evidence, found, tried)
    if found.suffices and not evidence.failure:
        has_room = history.dropped is None or slot.recorder.fullness(history.dropped) < 1
        history.cut(start, start.base.with_only(found.carried), may_be_undone=found.is_weak and has_room)


def _merge(evidence: EpisodeEvidence, found: EpisodeEvidence, repeated: int) -> None:
    """Other pools may have added evidence while this check ran."""
    evidence.failure = evidence.failure or found.failure
    evidence.repeated += repeated
    evidence.required = evidence.required or found.required
    evidence.carried |= found.carried
    evidence.own_paths |= found.own_paths


def _has_steps(history: History, episode: Episode) -> bool:
    return any(
        Operation.FromString(encoded).verb == Operation.VERB_STEP
        for encoded in history.operations_of(episode)
    )


def _may_have_lasting_effect(history: History, previous: Episode, current: Episode) -> bool:
    operations = [Operation.FromString(encoded) for encoded in history.operations_of(previous)]
    if any(operation.verb == Operation.VERB_CALL for operation in operations):
        return True
    # An option has no lasting effect if the next reset gives it again, and so overrides it.
    next_reset = Operation.FromString(history.operations[current.first])
    return not _option_names(operations[0]) <= _option_names(next_reset)


def _option_names(reset: Operation) -> set[str]:
    return set(map(repr, decode(reset.arguments[1]) or ()))

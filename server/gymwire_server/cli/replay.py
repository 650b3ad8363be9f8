"""`gymwire replay`, and what `gymwire snapshot` shows of a saved failure."""

from __future__ import annotations

import builtins
import faulthandler
import os
import pdb
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any

import click

from gymwire._snapshot import method_name
from gymwire.errors import Denied
from gymwire.wire.status import CRASHED, TIMED_OUT, printable
from gymwire.wire.tensors import Budget
from gymwire.wire.values import Decoder
from gymwire_server.cli.terminal import count, facts, pairs, show, show_json, text
from gymwire_server.replaying.old_source import hide_changed_sources
from gymwire_server.replaying.planning import Planner
from gymwire_server.replaying.running import Findings, Replay
from gymwire_server.replaying.saved_failure import SavedFailure
from gymwire_server.settings import load_settings

# The exit statuses. Every command uses 1 for an error of its own, and 2 for a mistake in its arguments.
DID_NOT_HAPPEN, REPEATED, DIFFERED = 0, 3, 4
_MAX_ARGUMENT_BYTES = 1 << 26


def run(
    path: Path,
    imports: Sequence[str],
    makers: Sequence[str],
    config: Path | None,
    key_file: Path | None,
    debug: bool,
) -> int:
    """Replays the file, reports on it, and gives the exit status."""
    settings = load_settings(config, os.environ, {})
    changes: dict[str, Any] = {"imports": [*settings.imports, *imports]}
    if key_file is not None:
        changes |= {"snapshot_key": None, "snapshot_key_file": key_file}
    settings = settings.model_copy(update=changes)
    saved = SavedFailure(path, settings.max_decompressed_bytes)
    planner = Planner(saved, settings, _by_what_they_make(makers))
    try:
        replay = Replay(saved, planner, before_last=lambda: _warn_of_crash_or_hang(saved))
        show(facts(_summary(saved).items()), "")
        _warn_of_old_code(planner, settings.imports)
        try:
            with _as_in_a_worker():
                findings = replay.run()
            status = _report(
                saved, replay, findings, has_present_code=bool(settings.imports) or not planner.old_code
            )
            if debug and findings.raised is not None:
                _debug(findings.raised.error, replay.environment())
            return status
        finally:
            replay.close()
    except Denied as error:
        raise planner.explain_denial(error) from None


def _by_what_they_make(makers: Sequence[str]) -> dict[str, str]:
    """Reads each `NAME` or `WRAPPER=NAME`. The environment's maker gets the key ""."""
    found: dict[str, str] = {}
    for option in makers:
        wrapper, _, maker = option.rpartition("=")
        if wrapper in found:
            raise click.UsageError(f"--maker is given twice for {wrapper or 'the environment'}")
        found[wrapper] = maker
    return found


def _warn_of_old_code(planner: Planner, imports: Sequence[str]) -> None:
    """This comes before the run, which may stop at a breakpoint or crash."""
    for name, old in planner.old_code.items():
        names = list(dict.fromkeys(code.__qualname__ for code in old))
        replace = f"give a function that makes {name} with {planner.maker_option(name)}"
        if any("<lambda>" in own or "<locals>" in own for own in names):
            advice = (
                "Its present code cannot be found, because a lambda, or whatever is defined inside a function, "
                f"has no name in its module. To run present code, {replace}"
            )
            if not imports:
                advice += ", and its script with --import"
        elif imports:
            advice = (
                f"Its present code was not found in {' or '.join(imports)}. To run present code, {replace}"
            )
        else:
            advice = "To run its present code, give its script with --import"
        warnings.warn(
            f"the code of {' and '.join(names)}, with the script's code that it uses, comes from the file, "
            f"as it was when it failed. {advice}",
            stacklevel=1,
        )
    for path in hide_changed_sources([code for old in planner.old_code.values() for code in old]):
        warnings.warn(
            f"{path} has changed since the failure, so tracebacks and the debugger show none of its lines. "
            "`gymwire snapshot FILE` shows the server's traceback, which has the old lines",
            stacklevel=1,
        )


@contextmanager
def _as_in_a_worker() -> Iterator[None]:
    """Has signals end the process. An exception from a handler would pass for the environment's own."""
    earlier = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    faulthandler.enable()
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _warn_of_crash_or_hang(saved: SavedFailure) -> None:
    record = saved.record
    if record.failure.type == CRASHED:
        click.echo("What comes next crashed its worker. If the crash repeats, it ends this process.")
    elif record.failure.type == TIMED_OUT:
        click.echo(f"What comes next hung. It gets {record.step_timeout:g} s, as it did on the server.")


def _report(saved: SavedFailure, replay: Replay, findings: Findings, has_present_code: bool) -> int:
    for note in _notes(saved, replay):
        warnings.warn(note, stacklevel=1)
    raised = findings.raised
    if raised is not None:
        sys.stdout.flush()
        lines = "".join(traceback.format_exception(raised.error)).expandtabs()
        click.echo(printable(lines, limit=len(lines)), err=True)
    status, verdict = _verdict(saved, findings)
    show(text(verdict))
    if findings.has_reached_end and not findings.difference and saved.operations:
        show(text(_comparisons(findings)))
    if status == DID_NOT_HAPPEN and saved.record.batched:
        show("The slots of this pool ran as one batch and failed together, so another slot may be the cause.")
    has_old_attributes = saved.starts_from_saved_attributes or findings.has_used_fallback
    if findings.has_used_fallback:
        show("The checkpoint's operations gave other results here, so its copy of the state was restored.")
    if findings.is_same_failure and has_present_code and has_old_attributes:
        show(
            "The attributes in the saved state come from the file, and replace those that the constructor set "
            "here. So a fix in __init__ may not show in this replay: to test one, run your program again."
        )
    return status


def _debug(error: BaseException, env: Any) -> None:
    if env is not None:
        # The error may come from a check of the environment's results, when none of its frames is left.
        vars(builtins)["failed_env"] = env
        show(
            "In any frame, `failed_env` is the environment, and `failed_env.unwrapped` is it without wrappers."
        )
    pdb.post_mortem(_traceback_to_debug(error))


def _verdict(saved: SavedFailure, findings: Findings) -> tuple[int, str]:
    operations = saved.operations
    where = "the constructor"
    if operations:
        where = f"operation {len(operations):,} of {len(operations):,} ({operations[-1].label})"
    if not findings.difference:
        if findings.is_same_failure:
            return REPEATED, f"The failure repeated, in {where}."
        return DID_NOT_HAPPEN, f"The failure did not happen: {where} ran without an error."
    verdict = f"The replay differed: {findings.difference}."
    if findings.is_same_failure:
        verdict += f" The same failure happened nonetheless, in {where}."
    elif not findings.has_reached_end:
        verdict += " It could not go on to the failure."
    elif findings.raised is None:
        verdict += " The failure did not happen."
    return DIFFERED, verdict


def _comparisons(findings: Findings) -> str:
    if findings.compared:
        return f"Before that, the results of {count(findings.compared, 'operation')} matched the server's."
    if findings.has_compared_observation:
        return "The last observation before that matched the server's."
    return "The file has no earlier results to compare."


def _notes(saved: SavedFailure, replay: Replay) -> list[str]:
    """What is known to differ between the environment here and the one on the server."""
    if replay.shard is None or not replay.is_built:
        return []
    host, theirs = replay.shard.host, saved.record.origin
    notes, ours = list(host.warnings.unsent), host.factory.origin
    if theirs.fingerprint and theirs.fingerprint != ours.fingerprint:
        notes.append(
            f"{saved.record.spec.id} is registered with other arguments or wrappers here than on the server. "
            "If it is a preset, give the server's settings with --config"
        )
    for name, version in sorted(theirs.versions.items()):
        if ours.versions.get(name, version) != version:
            notes.append(f"the server had version {version} of {name}, and this is {ours.versions[name]}")
    return notes


def _traceback_to_debug(error: BaseException) -> TracebackType | None:
    """Where gymwire has only put an error into clearer words, that of the error itself."""
    while error.__cause__ is not None and error.__traceback__ is not None:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("gymwire_server."):
            break
        error = error.__cause__
    return error.__traceback__


def _described(saved: SavedFailure) -> dict[str, Any]:
    record, failure = saved.record, saved.record.failure
    decoder = Decoder(Budget(_MAX_ARGUMENT_BYTES, _MAX_ARGUMENT_BYTES))
    checkpoint = saved.states[0].blocks[0] if record.checkpoint else None
    return {
        "kind": "failure",
        "environment": record.spec.id,
        "arguments": decoder.arguments(record.spec.arguments) | decoder.arguments(record.slot_arguments),
        "wrappers": [wrapper.name for wrapper in record.spec.wrappers],
        "slot": failure.slot,
        "type": failure.type,
        "message": failure.message,
        "traceback": failure.traceback,
        "failed_in": saved.operations[-1].label if saved.operations else "the constructor",
        "operations": len(saved.operations),
        "checkpoint": None if checkpoint is None else method_name(checkpoint.origin.method),
        "payload": "opaque" if saved.has_opaque_state else "data",
        "has_definitions": bool(saved.envelope.definitions),
        "key_id": saved.envelope.key_id,
        "versions": dict(sorted(record.origin.versions.items())),
        "format_version": saved.envelope.format_version,
        "bytes": saved.size,
    }


def _summary(saved: SavedFailure) -> dict[str, Any]:
    found = _described(saved)
    if found["checkpoint"]:
        start = "a checkpoint"
    else:
        start = (
            "a saved state" if saved.operations and saved.operations[0].entry.state else "a new environment"
        )
    return {
        "environment": found["environment"],
        "arguments": pairs(found["arguments"]),
        "wrappers": ", ".join(found["wrappers"]),
        "slot": found["slot"],
        "failure": f"{found['type']}: {found['message']}",
        "in": found["failed_in"],
        "to replay": f"{count(found['operations'], 'operation')} from {start}" if saved.operations else None,
        "starts from": _start(saved) if saved.operations else None,
    }


def _start(saved: SavedFailure) -> str:
    if saved.starts_from_saved_attributes:
        return "a state that was saved after the constructor ran"
    if saved.states:
        return "a new environment, which first repeats the operations that led to that state"
    return "a new environment"


def describe_failure(path: Path, as_json: bool) -> None:
    saved = SavedFailure(path)
    found = _described(saved)
    if as_json:
        show_json(found)
        return
    needs_key = f"it opens only with the snapshot key {found['key_id']}"
    rows = {
        **_summary(saved),
        "payload": f"opaque: {needs_key}" if saved.has_opaque_state else "data: it needs no snapshot key",
        "definition": f"a pickle from the program that saved it: {needs_key}"
        if found["has_definitions"]
        else None,
        "versions": ", ".join(f"{name} {version}" for name, version in found["versions"].items()),
        "file": f"{found['bytes']:,} bytes, format version {found['format_version']}",
    }
    show(facts(rows.items()), "")
    if found["traceback"]:
        show(text(found["traceback"]))
    show("This is a saved failure. `gymwire replay FILE` runs it again.")

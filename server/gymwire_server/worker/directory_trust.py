"""Finds what a copy of a slot's attributes and folders would miss. Such a slot has no trial, and no replay."""

from __future__ import annotations

from contextlib import suppress

import psutil

from gymwire_server.worker.slot import Slot

_OVERRULE = (
    'If that is no state of it, set gymwire_snapshot = "copy" on its class, or use snapshot_method="copy"'
)


def missed_state(slot: Slot, changed_variables: set[str]) -> str:
    """Why the slot cannot be saved as it is now, with the way to overrule that; or an empty string."""
    if not slot.knowledge.is_watched:
        return ""
    if shared := shared_state(slot, changed_variables):
        return shared
    assert slot.footprint is not None and slot.children is not None
    if paths := slot.footprint.temporary_paths_outside_folders():
        return f"it keeps the temporary file {paths[0]!a} outside its gymwire_directories. {_OVERRULE}"
    for process in slot.children.alive():
        with suppress(psutil.Error):
            return f"a process that it started is still running: {process.name()!a}. {_OVERRULE}"
    return ""


def shared_state(slot: Slot, changed_variables: set[str]) -> str:
    """The part of `missed_state` that a restore could not undo either."""
    footprint = slot.footprint
    if not slot.knowledge.is_watched or footprint is None:
        return ""
    if service := footprint.service():
        return f"it talks to {service}. {_OVERRULE}"
    if footprint.state_files:
        path = ascii(min(footprint.state_files))
        return f"it keeps state in the file {path}, outside its gymwire_directories. {_OVERRULE}"
    if changed_variables:
        return (
            f"the module or class variable `{min(changed_variables)}` has changed. If that is no state of it, "
            "name it in the class's gymwire_shared"
        )
    return ""

"""`RecordVideo`. Its frames are part of the state, so a video is whole even if its worker died halfway."""

from __future__ import annotations

import filecmp
import itertools
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gymwire_server.recorders.destination import (
    is_pool_closing,
    is_single_environment,
    locked,
    recording_name,
    replace_method,
)
from gymwire_server.snapshot_methods.footprint import unobserved

# Every instance after the first would give this warning, but gymwire never overwrites a video.
warnings.filterwarnings("ignore", message=".*Overwriting existing videos")


def adapt(cls: Any) -> None:
    original_stop, original_close = cls.stop_recording, cls.close

    def stop_recording(self: Any) -> None:
        name = recording_name()
        if name is None:
            _discard(self)
            return
        folder, stem = self.video_folder, self._video_name
        # The video is no state of the environment, and neither is the encoder's process.
        with unobserved(), tempfile.TemporaryDirectory(prefix=".unfinished-", dir=_made(folder)) as scratch:
            self.video_folder, self._video_name = scratch, "video"
            try:
                original_stop(self)
            finally:
                self.video_folder = folder
            for video in Path(scratch).iterdir():
                with locked(folder):
                    _keep(video, Path(folder), _stems(stem, name))

    def close(self: Any, *arguments: Any, **keywords: Any) -> None:
        if not is_pool_closing():
            _discard(self)
        original_close(self, *arguments, **keywords)

    replace_method(cls, "stop_recording", stop_recording)
    replace_method(cls, "close", close)


def _made(folder: str) -> str:
    os.makedirs(folder, exist_ok=True)
    return folder


def _discard(recorder: Any) -> None:
    """Leaves the wrapper as `stop_recording` does."""
    recorder.recorded_frames, recorder.recording, recorder._video_name = [], False, None


def _stems(usual: str, slot_name: str) -> Iterator[str]:
    """The names that a video may have, best first."""
    if is_single_environment():
        yield usual
    yield f"{usual}-{slot_name}"
    # A restore takes the wrapper's count of episodes back, so a slot can come to the same name again.
    for take in itertools.count(2):
        yield f"{usual}-{slot_name}-take-{take}"


def _keep(video: Path, folder: Path, stems: Iterator[str]) -> None:
    """Gives the video the first name that is free, unless an earlier name holds the same video."""
    for stem in stems:
        path = folder / f"{stem}{video.suffix}"
        if not path.exists():
            video.rename(path)
            return
        if filecmp.cmp(video, path, shallow=False):
            return

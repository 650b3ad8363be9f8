"""`RecordVideo`. Its frames are part of the state, so a video is whole even if its worker died halfway."""

from __future__ import annotations

import filecmp
import functools
import itertools
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from gymwire_server.recorders.destination import is_pool_closing, recording_name
from gymwire_server.snapshot_methods.footprint import unobserved

# Every instance after the first would give this warning, and it is no longer true.
warnings.filterwarnings("ignore", message=".*Overwriting existing videos")


def adapt(cls: Any) -> None:
    original_stop, original_close = cls.stop_recording, cls.close

    @functools.wraps(original_stop)
    def stop_recording(self: Any) -> None:
        name = recording_name()
        if name is None:
            _discard(self)
            return
        folder, stem = self.video_folder, f"{self._video_name}-{name}"
        # The video is no state of the environment, and neither is the encoder's process.
        with unobserved(), tempfile.TemporaryDirectory(prefix=".unfinished-", dir=_made(folder)) as scratch:
            self.video_folder, self._video_name = scratch, "video"
            try:
                original_stop(self)
            finally:
                self.video_folder = folder
            for video in Path(scratch).iterdir():
                _keep(video, Path(folder), stem)

    @functools.wraps(original_close)
    def close(self: Any, *arguments: Any, **keywords: Any) -> None:
        if not is_pool_closing():
            _discard(self)
        original_close(self, *arguments, **keywords)

    cls.stop_recording, cls.close = stop_recording, close


def _made(folder: str) -> str:
    os.makedirs(folder, exist_ok=True)
    return folder


def _discard(recorder: Any) -> None:
    """Leaves the wrapper as `stop_recording` does."""
    recorder.recorded_frames, recorder.recording, recorder._video_name = [], False, None


def _keep(video: Path, folder: Path, stem: str) -> None:
    """A restore takes the wrapper's count of episodes back, so a slot can come to the same name again."""
    for take in itertools.count(1):
        path = folder / (f"{stem}{video.suffix}" if take == 1 else f"{stem}-take-{take}{video.suffix}")
        if not path.exists():
            video.rename(path)
            return
        if filecmp.cmp(video, path, shallow=False):
            return

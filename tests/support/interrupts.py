"""Raises KeyboardInterrupt at a chosen point in the client, as Ctrl-C could."""

import sys
from pathlib import Path

import gymwire

_CLIENT = str(Path(gymwire.__file__).parent)
# Python drops an interrupt that lands in a finalizer.
_FINALIZERS = ("__del__", "remove", "_remove")


def interrupted(point, work):
    """Runs `work`, and interrupts it at the given one of the points where Python handles signals.

    Those counted are where a function of the client is entered, or one of its calls of a built-in returns.

    Returns:
        Whether it was interrupted, and if not, its result.
    """

    def count(frame, event, _):
        nonlocal point
        code = frame.f_code
        is_own = code.co_filename.startswith(_CLIENT) and code.co_name not in _FINALIZERS
        if is_own and event in ("call", "c_return") and not _is_in_finalizer(frame):
            point -= 1
            if point < 0:
                raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        return False, work()
    except KeyboardInterrupt:
        return True, None
    finally:
        sys.setprofile(None)


def _is_in_finalizer(frame):
    return frame.f_back is not None and frame.f_back.f_code.co_name in _FINALIZERS

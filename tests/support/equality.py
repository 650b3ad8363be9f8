"""Equality in value, type, dtype and key order."""

import numpy as np


def assert_same(remote, local, where="result"):
    """Subclasses of dict and str count as those, which is how they travel."""
    kind = next((base for base in (dict, str) if isinstance(local, base)), type(local))
    assert type(remote) is kind, f"{where}: {type(remote)} is not {kind}"
    if isinstance(local, dict):
        assert list(remote) == list(local), f"{where}: keys {list(remote)} are not {list(local)}"
        for key in local:
            assert_same(remote[key], local[key], f"{where}[{key!r}]")
    elif isinstance(local, list | tuple):
        assert len(remote) == len(local), f"{where}: length {len(remote)} is not {len(local)}"
        for index, (ours, theirs) in enumerate(zip(remote, local, strict=True)):
            assert_same(ours, theirs, f"{where}[{index}]")
    elif isinstance(local, np.ndarray | np.generic):
        assert (remote.dtype, remote.shape) == (local.dtype, local.shape), (
            f"{where}: {remote!r} is not {local!r}"
        )
        if local.dtype == object:
            assert_same(list(remote.ravel()), list(local.ravel()), where)
        elif local.dtype in (np.longdouble, np.clongdouble):
            assert np.array_equal(remote, local, equal_nan=True), f"{where}: {remote!r} is not {local!r}"
        else:
            assert remote.tobytes() == local.tobytes(), f"{where}: {remote!r} is not {local!r}"
    else:
        assert repr(remote) == repr(local), f"{where}: {remote!r} is not {local!r}"

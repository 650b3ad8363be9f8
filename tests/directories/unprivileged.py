"""Importing this makes a process obey file modes even if it runs as root, as it does in many containers."""

import ctypes
import os

if os.geteuid() == 0:
    _VERSION_3 = 0x20080522
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(_VERSION_3, 0), (ctypes.c_uint32 * 6)()) == 0

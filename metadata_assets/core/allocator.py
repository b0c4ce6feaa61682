"""Keeps glibc from holding on to the memory of large values."""

import ctypes
import platform
from functools import cache

LARGE_BYTES = 1 << 20
_M_MMAP_THRESHOLD = -3


@cache
def release_large_blocks() -> None:
    """Makes glibc return each large block to the system when it is freed, from now on.

    By default each thread keeps blocks of up to 32 MB for itself, so memory grows with the lanes.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, LARGE_BYTES)

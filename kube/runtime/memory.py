"""Tunes Python's collector and glibc's allocator for a process with many records and many connections."""

import asyncio
import ctypes
import gc
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CONNECTION_BUFFER_BYTES = 256 * 1024
"""Each TLS connection has one. If it is mapped anew, only the part that is used is resident."""
_LIST_PAGE_BYTES = 32 * 2**20
_TLS_RECORD_BYTES = 16 * 1024
_TRIM_SECONDS = 5.0


class _RecordSizedReads(ssl.SSLObject):
    """uvloop asks for 256 KiB in each read, which never returns more than one record."""

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        return super().read(min(len, _TLS_RECORD_BYTES), buffer)


def configure() -> None:
    # Nearly all that is kept has no cycles, and a full collection of it would stall every job.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    _reuse_blocks_below(_CONNECTION_BUFFER_BYTES)
    ssl.SSLContext.sslobject_class = _RecordSizedReads


def _reuse_blocks_below(size: int) -> None:
    if _IS_GLIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, size)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, size)


@contextmanager
def while_listing() -> Iterator[None]:
    """Listing makes no garbage with cycles, so nothing is collected. Its pages reuse each other's memory."""
    gc.collect()  # What an earlier term has left.
    gc.disable()
    _reuse_blocks_below(_LIST_PAGE_BYTES)
    try:
        yield
    finally:
        # This moves all that was made to the oldest generation, without a pass over it.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
        _reuse_blocks_below(_CONNECTION_BUFFER_BYTES)


async def trim_heap() -> None:
    """glibc keeps the pages of freed buffers, such as those of a list, for as long as the process lives."""
    while _IS_GLIBC:
        _LIBC.malloc_trim(0)
        await asyncio.sleep(_TRIM_SECONDS)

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
_M_MMAP_THRESHOLD = -3
_CONNECTION_BUFFER_BYTES = 256 * 1024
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
    if _IS_GLIBC:
        # Each TLS connection has a buffer of this size. Mapped anew, only the part that is used is resident.
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _CONNECTION_BUFFER_BYTES)
        ssl.SSLContext.sslobject_class = _RecordSizedReads


@contextmanager
def collection_paused() -> Iterator[None]:
    """Listing makes millions of objects and no garbage with cycles, so collecting would only slow it."""
    gc.collect()  # What an earlier term has left.
    gc.disable()
    try:
        yield
    finally:
        # This moves all that was made to the oldest generation, without a pass over it.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


async def trim_heap() -> None:
    """glibc keeps the pages of freed buffers, such as those of a list, for as long as the process lives."""
    while _IS_GLIBC:
        await asyncio.sleep(_TRIM_SECONDS)
        _LIBC.malloc_trim(0)

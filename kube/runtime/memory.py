"""Keeps Python's collector out of the way while a leader lists the API, and gives back what that took."""

import asyncio
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_SECONDS = 5.0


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
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(0)

"""Keeps whole jobs compressed. They are seldom needed, and there may be tens of thousands."""

import zlib

import msgspec

from kube.resources import Json

_WINDOW_BITS = 12
"""A larger window costs more to set up than a job takes to compress."""


class JobCompressor:
    """For the jobs of one kind. They have most of their text in common, so the first is the dictionary."""

    def __init__(self) -> None:
        self._dictionary = b""

    def compress(self, job: Json) -> bytes:
        text = msgspec.json.encode(job)
        self._dictionary = self._dictionary or text[: 2**_WINDOW_BITS]
        compressor = zlib.compressobj(1, wbits=_WINDOW_BITS, memLevel=3, zdict=self._dictionary)
        return compressor.compress(text) + compressor.flush()

    def decompress(self, compressed: bytes) -> Json:
        job: Json = msgspec.json.decode(
            zlib.decompressobj(_WINDOW_BITS, self._dictionary).decompress(compressed)
        )
        return job

"""Keeps whole jobs compressed. They are seldom needed, and there may be tens of thousands."""

import zlib

import msgspec

from kube.resources import Json

_WINDOW_BITS = 12
"""A larger window costs more to set up than a job takes to compress."""


class JobCompressor:
    """For the jobs of one kind. They have most of their text in common, so the first is the dictionary.

    Resumed jobs have much more text than those that wait, and a dictionary of their own.
    """

    def __init__(self) -> None:
        self._dictionaries: dict[int, bytes] = {}

    def compress(self, job: Json, *, resumed: bool) -> bytes:
        text = msgspec.json.encode(job)
        dictionary = self._dictionaries.setdefault(resumed, text[: 2**_WINDOW_BITS])
        compressor = zlib.compressobj(1, wbits=_WINDOW_BITS, memLevel=3, zdict=dictionary)
        return bytes([resumed]) + compressor.compress(text) + compressor.flush()

    def decompress(self, compressed: bytes) -> Json:
        decompressor = zlib.decompressobj(_WINDOW_BITS, self._dictionaries[compressed[0]])
        job: Json = msgspec.json.decode(decompressor.decompress(compressed[1:]))
        return job

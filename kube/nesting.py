"""Bounds how deeply a request's JSON is nested, since the code that reads it may recurse."""

from typing import Any


def is_nested_deeper(limit: int, document: object, encoded: bytes) -> bool:
    """`encoded` is text that contains the document. Few brackets in it make the walk needless."""
    if encoded.count(b"{") + encoded.count(b"[") <= limit or type(document) not in (dict, list):
        return False
    level: list[Any] = [document]
    for _ in range(limit):
        inner = (each.values() if type(each) is dict else each for each in level)
        level = [value for values in inner for value in values if type(value) in (dict, list)]
        if not level:
            return False
    return True

"""Quantities and pod requests, worked out apart from Muster's own arithmetic so that they can check it."""

import re
from collections import Counter
from fractions import Fraction
from functools import cache

_SCALES = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": 1, "k": 1000}
_SCALES |= {letter: 1000**power for power, letter in enumerate("KMGTPE", 1)}
_SCALES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}


@cache
def quantity(text):
    number, suffix = re.fullmatch(r"(.*[\d.])([a-zA-Z]*)", str(text)).groups()
    value = Fraction(number) * _SCALES[suffix]
    return int(value) if value.denominator == 1 else value


def amounts(spelled):
    return Counter({resource: quantity(text) for resource, text in (spelled or {}).items()})


def pod_requests(spec):
    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers", []):
        asked = amounts(container.get("resources", {}).get("requests"))
        peak |= sidecars + asked
        if container.get("restartPolicy") == "Always":
            sidecars += asked
    running = sum((amounts(c.get("resources", {}).get("requests")) for c in spec["containers"]), sidecars)
    whole_pod = amounts(spec.get("resources", {}).get("requests"))
    return Counter({**(running | peak), **whole_pod}) + amounts(spec.get("overhead")) + Counter(pods=1)

"""Kueue queues some kinds of job that Muster does not. Those would start at once, outside every quota."""

from functools import cache

from admission.jobs.description import known_kinds

NOT_QUEUED = (
    "Muster does not queue this kind, so it starts at once unless its pods have the queue label."
    " Describe it in Muster's setting admission.jobs.kinds."
)


@cache
def _frameworks() -> set[str]:
    return {"pod", *(framework_name(*key) for key in known_kinds([]))}


def framework_name(group: str, kind: str) -> str:
    """As in Kueue's `integrations.frameworks`."""
    return kind.lower() if group in ("", "apps") else f"{group}/{kind.lower()}"


def is_queued(framework: str) -> bool:
    return framework in _frameworks()

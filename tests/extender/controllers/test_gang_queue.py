"""How often a gang is reviewed while its events pour in."""

import asyncio
import time

from extender.controllers.gang_queue import GangQueue
from extender.core.state import NEVER
from tests.extender.scripted import key


async def test_a_large_gangs_events_are_merged_and_the_last_is_not_lost():
    reconciled, seen = [], asyncio.Event()

    def reconcile(gang, now):
        reconciled.append(gang.name)
        if gang.name == "large":
            seen.set()
        return NEVER

    queue = GangQueue(reconcile, lambda gang: 4096 if gang.name == "large" else 8)
    queue.start()
    began = time.monotonic()
    for _ in range(500):
        queue.enqueue(key("large"))
        queue.enqueue(key("small"))
        await asyncio.sleep(0)
    assert reconciled.count("large") <= 1 + (time.monotonic() - began) / 0.4 < reconciled.count("small")

    seen.clear()
    queue.enqueue(key("large"))
    await asyncio.wait_for(seen.wait(), 30)
    queue.stop()


async def test_lazy_changes_share_the_next_reconcile_or_get_one_of_their_own():
    reconciled, seen = [], asyncio.Event()

    def reconcile(gang, now):
        reconciled.append(gang.name)
        if gang.name == "alone":
            seen.set()
        return NEVER

    queue = GangQueue(reconcile, lambda gang: 8)
    queue.start()
    for name in ("shared", "alone") * 5:
        queue.enqueue_lazily(key(name))
    queue.enqueue(key("shared"))
    await asyncio.wait_for(seen.wait(), 30)
    assert reconciled == ["shared", "alone"]
    queue.stop()


async def test_a_flush_runs_only_what_was_put_off_and_that_once():
    reconciled = []

    def reconcile(gang, now):
        reconciled.append(gang.name)
        return NEVER

    queue = GangQueue(reconcile, lambda gang: 8)
    queue.start()
    for name in ("both", "urgent"):
        queue.enqueue(key(name))
    for name in ("both", "lazy"):
        queue.enqueue_lazily(key(name))
    for name in ("both", "both", "urgent"):
        queue.flush(key(name))
    assert reconciled == ["both"]
    queue.flush_all()
    await asyncio.sleep(0)
    assert reconciled == ["both", "lazy", "urgent"]
    queue.stop()

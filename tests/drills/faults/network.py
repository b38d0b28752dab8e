"""What can go wrong between Muster and the API server."""

import asyncio
import time
from contextlib import ExitStack

import orjson
from aiohttp import web

from tests.drills.proxy import status
from tests.drills.rig import EXTENDER, SIDECAR

_WINDOW_SECONDS = 1.5


def partition(part, injection):
    """The leader is cut off until the standby has taken over. Then its old calls arrive."""
    rig = injection.stage.rig
    rig.leader(part)
    injection.strike()
    leader = rig.leader(part)
    held = rig.proxy.held[leader]
    with rig.proxy.cut(leader):
        rig.leader(part, other_than=leader)
        time.sleep(injection.chance.uniform(0, 1))
    return rig.proxy.held[leader] > held


def _strike_a_leader(injection):
    part = injection.chance.choice([EXTENDER, SIDECAR])
    injection.strike()
    return injection.stage.rig.leader(part)


def drop_watches(injection):
    return injection.stage.proxy.drop_watches(_strike_a_leader(injection))


def expire_watches(injection):
    """Events are withheld for a while, and the watches then cannot resume: only a list can tell."""
    proxy, leader, expired = injection.stage.proxy, _strike_a_leader(injection), set()

    async def gone(call, onward):
        if call.client != leader or not call.is_watch or call.request.path in expired:
            return await onward()
        expired.add(call.request.path)
        event = {"type": "ERROR", "object": status(410, "too old resource version")}
        return web.Response(body=orjson.dumps(event) + b"\n", content_type="application/json")

    with ExitStack() as stack:
        with proxy.cut(leader, watches_only=True):
            time.sleep(injection.chance.uniform(0.2, 1))
            stack.enter_context(proxy.applying(gone))
            proxy.drop_watches(leader)
        return injection.stage.happens(lambda: "/api/v1/pods" in expired, 3)


def _spoil(injection, spoiled, only_writes=False):
    """Half of Muster's calls for a while. It took effect if a write to a job's objects was among them."""
    hits = []

    async def rule(call, onward):
        ours = call.client.startswith((EXTENDER, SIDECAR)) and (call.is_write or not only_writes)
        if not ours or injection.chance.random() < 0.5:
            return await onward()
        return await spoiled(call, onward, hits)

    injection.strike()
    with injection.stage.proxy.applying(rule):
        time.sleep(_WINDOW_SECONDS)
        return injection.stage.happens(lambda: any(map(_concerns_a_job, hits)), 3)


def _concerns_a_job(call):
    kinds = ("/workloads", "/reservations", "/jobs", "/pods")
    return call.is_write and any(kind in call.request.path for kind in kinds)


def refuse(codes, injection):
    async def refused(call, onward, hits):
        hits.append(call)
        code = injection.chance.choice(codes)
        headers = {"Retry-After": "1"} if code == 429 and injection.chance.random() < 0.5 else {}
        return web.json_response(status(code, "refused by the drill"), status=code, headers=headers)

    return _spoil(injection, refused)


def lose_answers(injection):
    """The write is stored. Its sender gets, after a delay, a 504 or a closed connection."""

    async def lost(call, onward, hits):
        response = await onward()
        if response.status >= 300:
            return response
        hits.append(call)
        await asyncio.sleep(injection.chance.uniform(0, 1))
        if injection.chance.random() < 0.5:
            return call.hang_up()
        return web.json_response(status(504, "the request timed out"), status=504)

    return _spoil(injection, lost, only_writes=True)

"""One job's explanation, worked out as `muster explain` does it."""

import asyncio

import orjson

from kube.api.meta import encode
from kube.client import ApiError, Client
from muster.explain.local import explain_in
from muster.explain.remote import ask_sidecar
from muster.snapshot.store import capture
from muster.snapshot.world import World

_SECONDS = 20


async def explain(client: Client, key: str) -> bytes:
    kind, namespace, name = key.split("/")
    wanted = f"{kind}/{name}"
    try:
        snapshot = await capture(client)
    except ApiError as error:
        if error.status != 403:
            raise
        found = await ask_sidecar(client, wanted, namespace, _SECONDS)
    else:
        found = await asyncio.to_thread(lambda: explain_in(World(snapshot), wanted, namespace, _SECONDS))
    return orjson.dumps(encode(found))

"""A service for the HTTP check: small jobs pass at once, and large ones wait for a person.

pip install aiohttp
TOKEN=... python service.py --cert tls.crt --key tls.key
curl -H "Authorization: Bearer $TOKEN" https://HOST:8443/waiting
curl -H "Authorization: Bearer $TOKEN" https://HOST:8443/waiting/NAMESPACE/NAME -d '{"state": "Ready"}'
"""

import argparse
import hmac
import os
import ssl

import aiohttp
from aiohttp import web

MOST_PODS_WITHOUT_REVIEW = 2

routes = web.RouteTableDef()
waiting = {}
"""Callbacks by job. Losing them is harmless, since Muster repeats a question until it is answered."""


@web.middleware
async def authenticate(request, handler):
    given = request.headers.get("Authorization", "").encode(errors="replace")
    if not hmac.compare_digest(given, f"Bearer {os.environ['TOKEN']}".encode()):
        raise web.HTTPUnauthorized
    return await handler(request)


@routes.post("/check")
async def check(request):
    question = await request.json()
    workload = question["workload"]
    if sum(role["count"] for role in workload["spec"]["podSets"]) <= MOST_PODS_WITHOUT_REVIEW:
        return web.json_response({"state": "Ready", "message": "Small jobs need no review"})
    waiting["{namespace}/{name}".format_map(workload["metadata"])] = question["callback"]
    return web.Response(status=202)


@routes.get("/waiting")
async def list_waiting(request):
    return web.json_response(sorted(waiting))


@routes.post("/waiting/{job:.+}")
async def decide(request):
    callback = waiting.get(request.match_info["job"])
    if callback is None:
        raise web.HTTPNotFound
    trust = ssl.create_default_context(cadata=callback.get("caBundle"))
    headers = {"Authorization": f"Bearer {callback['token']}"}
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=15)) as session,
        session.post(callback["url"], data=await request.read(), headers=headers, ssl=trust) as reply,
    ):
        if reply.status in (200, 409):
            waiting.pop(request.match_info["job"], None)
        return web.json_response(await reply.json(), status=reply.status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cert", required=True)
    parser.add_argument("--key", required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8443)
    arguments = parser.parse_args()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(arguments.cert, arguments.key)
    app = web.Application(middlewares=[authenticate])
    app.add_routes(routes)
    web.run_app(app, host=arguments.host, port=arguments.port, ssl_context=tls)

"""The AdmissionReview exchange, so that each webhook is a function from a request to an object."""

import base64
import logging
from collections.abc import Awaitable, Callable

import orjson
from aiohttp import web
from msgspec import Struct

from admission import metrics
from admission.jobs.roles import InvalidJob
from admission.jobs.unstructured import json_patch
from kube.nesting import is_nested_deeper
from kube.resources import Json
from kube.runtime.client import ApiError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 8 * 2**20
"""An update carries two objects, and the API server takes none above 3 MiB."""
MAX_DEPTH = 128


class Denied(Exception):
    def __init__(self, message: str, code: int = 403) -> None:
        super().__init__(message)
        self.code = code


class AdmissionRequest(Struct):
    namespace: str
    name: str
    object: Json
    old: Json | None = None
    dry_run: bool = False
    user: str = ""
    warnings: list[str] = []


Webhook = Callable[[AdmissionRequest], Awaitable[Json | None]]
"""Returns the object as it should be, or None to leave it alone. Raises Refusal or InvalidJob."""


def handler(name: str, webhook: Webhook) -> Callable[[web.Request], Awaitable[web.Response]]:
    seconds, denials = metrics.WEBHOOK_SECONDS.labels(name), metrics.REFUSALS.labels(name)

    async def handle(request: web.Request) -> web.Response:
        with seconds.time():
            uid, review = _parse(await request.read())
            response = await _respond(webhook, review)
            if not response["allowed"]:
                denials.inc()
            body = {
                "apiVersion": "admission.k8s.io/v1",
                "kind": "AdmissionReview",
                "response": {"uid": uid, **response},
            }
            return web.Response(body=orjson.dumps(body), content_type="application/json")

    return handle


def _parse(body: bytes) -> tuple[str, AdmissionRequest]:
    try:
        document = orjson.loads(body)
        if is_nested_deeper(MAX_DEPTH, document, body):
            raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
        request = document["request"]
        review = AdmissionRequest(
            request.get("namespace", ""),
            request.get("name", ""),
            request["object"],
            request.get("oldObject"),
            bool(request.get("dryRun")),
            request.get("userInfo", {}).get("username", ""),
        )
        if not isinstance(review.object["metadata"], dict):
            raise ValueError("the object has no metadata")
        return request["uid"], review
    except KeyError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error} is missing\n") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None


async def _respond(webhook: Webhook, review: AdmissionRequest) -> Json:
    try:
        wanted = await webhook(review)
    except (Denied, InvalidJob) as error:
        code = error.code if isinstance(error, Denied) else 422
        return {"allowed": False, "status": {"code": code, "message": str(error)}}
    except ApiError as error:
        # An error rather than a refusal, so that the webhook's failurePolicy decides.
        raise web.HTTPServiceUnavailable(text=f"Muster cannot reach the API server: {error}\n") from None
    except (KeyError, TypeError, AttributeError) as error:
        log.warning("malformed object", exc_info=error)
        raise web.HTTPBadRequest(text=f"the object is malformed: {error!r}\n") from None
    response: Json = {"allowed": True, "warnings": review.warnings}
    if wanted is not None and (changes := list(json_patch(review.object, wanted))):
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(changes)).decode()}
    return response

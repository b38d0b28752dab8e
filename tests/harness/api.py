"""A small synchronous Kubernetes client that shares no code with Muster's, so that it can judge Muster."""

import base64
import http.client
import ssl
import threading
from urllib.parse import urlencode, urlsplit

import orjson
import yaml

MUSTER = "muster.dev/v1alpha1"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class Api:
    """A kind is written "Pod" or "Workload", or "PodGroup.scheduling.x-k8s.io" where Muster has one too."""

    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self.server = cluster["server"]
        self.tls = ssl.create_default_context(cadata=authority)
        self.headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self._idle, self._lock, self._kinds = [], threading.Lock(), {}

    def connect(self):
        return http.client.HTTPSConnection(urlsplit(self.server).netloc, context=self.tls, timeout=60)

    def request(self, method, path, body=None, headers=(), **query):
        """Returns the decoded answer; raises ApiError for a refusal and OSError if the server is away."""
        query = {key: value for key, value in query.items() if value is not None}
        target = f"{path}?{urlencode(query)}" if query else path
        sent = {"Content-Type": "application/json", **self.headers, **dict(headers)}
        response, data = self._exchange(method, target, None if body is None else orjson.dumps(body), sent)
        answer = orjson.loads(data) if "json" in response.getheader("Content-Type", "") else data.decode()
        if response.status >= 400:
            raise ApiError(response.status, answer["message"] if isinstance(answer, dict) else answer)
        return answer

    def _exchange(self, *request):
        while True:
            with self._lock:
                reused = bool(self._idle)
                connection = self._idle.pop() if reused else self.connect()
            try:
                connection.request(*request)
                response = connection.getresponse()
                data = response.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if not reused:  # a kept connection may simply have outlived its server
                    raise OSError(f"{request[0]} {request[1]}: {error!r}") from error
            else:
                with self._lock:
                    self._idle.append(connection)
                return response, data

    def close(self):
        while self._idle:
            self._idle.pop().close()

    def describe(self, kind):
        """(apiVersion, plural, namespaced) of a kind."""
        if kind not in self._kinds:
            self._discover()
        return self._kinds[kind]

    def _discover(self):
        accept = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers=accept)["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    api_version = f"{name}/{version['version']}".lstrip("/")
                    for resource in version.get("resources", []):
                        kind = resource.get("responseKind", {}).get("kind")
                        found = (api_version, resource["resource"], resource["scope"] == "Namespaced")
                        self._kinds.setdefault(f"{kind}.{name}", found)
                        self._kinds.setdefault(f"{kind}.{api_version}", found)
                        if api_version == MUSTER or kind not in self._kinds:
                            self._kinds[kind] = found

    def path(self, kind, namespace=None, name=None, subresource=None):
        api_version, plural, namespaced = self.describe(kind)
        scope = f"namespaces/{namespace}" if namespace and namespaced else None
        parts = ["/apis" if "/" in api_version else "/api", api_version, scope, plural, name, subresource]
        return "/".join(filter(None, parts))

    def patch(self, path, body, how="merge", headers=(), **query):
        return self.request(
            "PATCH", path, body, {"Content-Type": _PATCH_TYPES[how], **dict(headers)}, **query
        )


def kind_of(obj):
    return f"{obj['kind']}.{obj['apiVersion']}"


def condition(obj, type_):
    """The object's condition of that type, or {}."""
    conditions = (obj or {}).get("status", {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == type_), {})


def is_true(obj, type_):
    return condition(obj, type_).get("status") == "True"

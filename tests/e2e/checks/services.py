"""Outside parties on loopback: a scripted HTTPS service, and the shipped examples as processes."""

import http.client
import json
import os
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.e2e.checks.support import EXAMPLES, example

TOKEN = "open-sesame"


def pki(cluster, name):
    return cluster.sandbox.dir / "pki" / name


def add_http_check(cluster, url, **check_spec):
    """The shipped example, pointed at the URL. Returns the check's name."""
    parameters, check = example("http")
    parameters["spec"] |= {
        "url": url,
        "caBundle": pki(cluster, "ca.crt").read_text(),
        "requestTimeoutSeconds": 1,
    }
    check["spec"] |= check_spec
    cluster.create(parameters, check)
    return check["metadata"]["name"]


def add_token(cluster):
    metadata = {"name": "approvals", "namespace": "muster-system"}
    cluster.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": TOKEN + "\n"}}
    )


def post(url, authority, token, body, port=None):
    address = urlsplit(url)
    assert address.hostname == "127.0.0.1"
    trust = ssl.create_default_context(cadata=authority)
    connection = http.client.HTTPSConnection(
        address.hostname, port or address.port, context=trust, timeout=20
    )
    try:
        connection.request("POST", address.path, json.dumps(body), {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def call_back(question, body, token=None, port=None):
    callback = question["callback"]
    status, text = post(callback["url"], callback["caBundle"], token or callback["token"], body, port)
    return status, json.loads(text).get("result")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.questions.append(question | {"authorization": self.headers["Authorization"]})
        status, body = self.server.answer(question)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted_service(cluster):
    """Set `.answer` to a function from a question to (status, body); `.questions` keeps what was asked."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pki(cluster, "tls.crt"), pki(cluster, "tls.key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.questions, server.answer, server.handle_error = [], lambda _: (202, ""), lambda *_: None
        server.url = f"https://127.0.0.1:{server.server_port}/check"
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def running_example(script, *arguments, **environment):
    command = [sys.executable, EXAMPLES / script, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            yield
            assert process.poll() is None, f"{script} has exited"
        finally:
            process.kill()

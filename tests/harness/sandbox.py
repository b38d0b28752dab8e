"""Runs `muster sandbox` as a user would, and reaches its processes through the files that it writes."""

import json
import os
import signal
import ssl
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.harness.api import Api
from tests.harness.tools import KUBERNETES
from tests.harness.waiting import wait

MUSTER_COMMAND = [sys.executable, "-m", "muster"]


class Sandbox:
    """`with Sandbox(folder, "--replicas", "2") as sandbox`.

    It is empty unless the arguments ask for nodes.
    """

    def __init__(self, folder, *arguments):
        self.dir = Path(folder)
        self.kubeconfig = self.dir / "kubeconfig"
        self.arguments = [str(argument) for argument in arguments]

    def __enter__(self):
        self.dir.mkdir(parents=True, exist_ok=True)
        (self.dir / "ready").unlink(missing_ok=True)
        empty = [] if {"--racks", "--nodes"} & set(self.arguments) else ["--racks", "0"]
        command = ["sandbox", "--dir", self.dir, "--kubernetes", KUBERNETES, *empty, *self.arguments]
        with (self.dir / "sandbox.log").open("w") as log:
            self.process = subprocess.Popen(
                [*MUSTER_COMMAND, *command, "--until-input-ends"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        try:
            wait(lambda: (self.dir / "ready").exists() or self.process.poll() is not None, "the sandbox", 280)
            assert self.process.poll() is None, f"the sandbox did not start:\n{self.log('sandbox')}"
        except BaseException:
            self._stop()
            raise
        self.api = Api(self.kubeconfig)
        return self

    def __exit__(self, *_):
        self.api.close()
        self._stop()

    def _stop(self):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.wait()

    def names(self):
        return sorted(path.stem for path in self.dir.glob("*.pid"))

    def pid(self, name):
        return int((self.dir / f"{name}.pid").read_text())

    def log(self, name):
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def port(self, name):
        """Of a process, or of "extender-health", "admission-health" or "admission-webhook"."""
        return json.loads((self.dir / "ports.json").read_text())[name]

    def fetch(self, name, path):
        """GETs /metrics, /readyz or the like from a process."""
        if name.startswith(("extender", "admission")):
            url, tls = f"http://127.0.0.1:{self.port(f'{name}-health')}{path}", None
        else:
            url, tls = f"https://127.0.0.1:{self.port(name)}{path}", self.api.tls
            if name == "etcd":
                tls = ssl.create_default_context(cafile=self.dir / "pki/ca.crt")
                tls.load_cert_chain(self.dir / "pki/tls.crt", self.dir / "pki/tls.key")
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        try:
            with opener.open(url, timeout=10) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            error.close()
            raise

    def wait_ready(self, name):
        path = {"etcd": "/health"}.get(
            name, "/healthz" if "scheduler" in name or "manager" in name else "/readyz"
        )
        wait(lambda: self.fetch(name, path) is not None, f"{name} to be ready", 120, self.log_tails)

    def kill(self, name, signal_number=signal.SIGKILL):
        os.kill(self.pid(name), signal_number)

    def restart(self, name, signal_number=signal.SIGKILL):
        """Kills the process and waits until its successor is ready."""
        with self.down(name, signal_number):
            pass

    @contextmanager
    def down(self, name, signal_number=signal.SIGKILL):
        """The process is dead inside the block, and ready again after it."""
        hold, pid = self.dir / f"{name}.hold", self.pid(name)
        hold.touch()
        try:
            os.kill(pid, signal_number)
            wait(lambda: not is_running(pid), f"{name} to exit", report=self.log_tails)
            yield
        finally:
            hold.unlink(missing_ok=True)
            wait(lambda: self.pid(name) != pid, f"{name} to start again")
            self.wait_ready(name)

    @contextmanager
    def paused(self, name):
        pid = self.pid(name)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def log_tails(self, lines=12):
        wanted = [
            name for name in self.names() if name.startswith(("extender", "admission", "kube-scheduler"))
        ]
        tails = []
        for name in [*wanted, "sandbox"]:
            tails.append(f"--- {self.dir / name}.log")
            tails += [
                line[:1500] for line in self.log(name).splitlines()[-(4 if "kube" in name else lines) :]
            ]
        return "\n".join(tails)


def is_running(pid):
    """False for a zombie too: in a container there may be nobody to reap it.

    A process shows as one once its main thread has ended, but keeps its ports until the last thread has.
    """
    stat = Path(f"/proc/{pid}/stat")
    try:
        os.kill(pid, 0)
        if not stat.exists():
            return True
        fields = stat.read_text().rpartition(")")[2].split()
        state, threads = fields[0], int(fields[17])
        return state != "Z" or threads > 1
    except (ProcessLookupError, FileNotFoundError):
        return False

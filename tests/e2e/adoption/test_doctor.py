"""`muster doctor` on a real API server, and the sidecar with a certificate from a folder."""

import base64
import json
from contextlib import contextmanager
from functools import partial

from muster.sandbox.pki import write_certificates
from muster.shipped import CONFIG
from tests.e2e.admission.own_sidecar import with_own_sidecar
from tests.e2e.admission.steps import core
from tests.harness.api import ApiError
from tests.harness.builders import RACK, job

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def doctor(cluster, *arguments):
    done = cluster.muster("doctor", "-o", "json", *arguments, check=False)
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)["findings"]
    return done.returncode, {
        (each["check"], each["level"]): each["message"] for each in found if each["level"] != "ok"
    }


def test_it_passes_a_sound_cluster_finds_real_faults_and_says_what_it_may_not_check(cluster):
    first, _ = cluster.add_nodes()
    cluster.add_queue(gpus=16)
    status, found = doctor(cluster, "--scheduler-config", CONFIG / "scheduler.yaml")
    assert (status, set(found)) == (0, {("unqueued-gpus", "warning")})

    text = (
        (CONFIG / "scheduler.yaml").read_text().replace("    bindVerb", "    ignorable: true\n    bindVerb")
    )
    cluster.within("muster-system").create(core("ConfigMap", "muster", data={"scheduler.yaml": text}))
    cluster.patch("Node", first, {"metadata": {"labels": {RACK: None}}})
    cluster.add_queue("more", gpus=1)
    with cluster.sandbox.down("admission", 15):
        status, found = doctor(cluster)
    errors = {(check, "error") for check in ("webhooks", "leaders", "scheduler")}
    warnings = {(check, "warning") for check in ("topology", "quota", "unqueued-gpus")}
    assert (status, set(found)) == (1, errors | warnings), found
    assert not cluster.within("default").list("Job")

    _, found = doctor(cluster, "--kubeconfig", cluster.sandbox.dir / "pki/default-scheduler.kubeconfig")
    assert "forbidden" in found["webhooks", "skipped"] and "forbidden" in found["crds", "skipped"]


@contextmanager
def trusting(cluster, authority):
    """What cert-manager's injector does."""

    def inject(kind, bundle):
        stored = cluster.get(kind, "muster")
        before = stored["webhooks"][0]["clientConfig"]["caBundle"]
        for hook in stored["webhooks"]:
            hook["clientConfig"]["caBundle"] = bundle
        cluster.replace(stored)
        return before

    before = {kind: inject(kind, base64.b64encode(authority.read_bytes()).decode()) for kind in KINDS}
    try:
        yield
    finally:
        for kind, bundle in before.items():
            inject(kind, bundle)


def wait_held_back(cluster):
    def held_back():
        try:
            return cluster.create(job("probe", queue="main"), dryRun="All")["spec"]["suspend"]
        except ApiError as error:
            raise AssertionError(error.message) from None

    cluster.wait(held_back, "the API server to reach the webhook")


def serve_and_rotate(cluster, folder):
    secret = cluster.within("muster-system").get("Secret", "muster-webhook-cert")
    for _ in range(2):
        write_certificates(folder)
        with trusting(cluster, folder / "ca.crt"):
            wait_held_back(cluster)
            bundle = cluster.get(KINDS[0], "muster")["webhooks"][0]["clientConfig"]["caBundle"]
            assert base64.b64decode(bundle) == (folder / "ca.crt").read_bytes()
    assert cluster.within("muster-system").get("Secret", "muster-webhook-cert") == secret


async def test_a_certificate_from_a_folder_is_served_and_followed_when_it_changes(cluster, tmp_path):
    folder = tmp_path / "certificate"
    write_certificates(folder)
    await with_own_sidecar(cluster, tmp_path, partial(serve_and_rotate, folder=folder), cert_dir=folder)
    wait_held_back(cluster)

"""Runs the sidecar in the test's own process, where the test can patch it."""

import asyncio

from admission.process import SidecarOptions, connect_and_run
from admission.settings import AdmissionSettings


async def with_own_sidecar(cluster, audit_dir, scenario, cert_dir=None):
    sandbox = cluster.sandbox
    options = SidecarOptions(
        kubeconfig=sandbox.dir / "pki/admission.kubeconfig",
        namespace="muster-system",
        identity="muster",
        extender=f"http://127.0.0.1:{sandbox.port('extender')}",
        webhook_listen=("127.0.0.1", sandbox.port("admission-webhook")),
        health_listen=("127.0.0.1", sandbox.port("admission-health")),
        audit_dir=audit_dir,
        extender_health="",
        cert_dir=cert_dir,
        tls_dir=None,
    )
    with sandbox.down("admission"):
        async with asyncio.TaskGroup() as tasks:
            sidecar = tasks.create_task(connect_and_run(options, AdmissionSettings()))
            await asyncio.to_thread(sandbox.wait_ready, "admission")
            await asyncio.to_thread(scenario, cluster)
            sidecar.cancel()

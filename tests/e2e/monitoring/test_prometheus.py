"""The Grafana dashboard's queries, on a real Prometheus that scrapes the sandbox."""

import json
import socket
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.harness import builders
from tests.harness.api import condition
from tests.harness.tools import tool

MONITORING = Path(__file__).parents[3] / "manifests/monitoring"
VARIABLES = {"$__rate_interval": "5m", "$queue": ".*", "$resource": builders.GPU}


@pytest.fixture
def prometheus(sandbox, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    targets = [f"127.0.0.1:{sandbox.port(f'{name}-health')}" for name in ("extender", "admission")]
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "muster", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    command = [tool("prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with opener.open(url, timeout=10) as response:
                return json.load(response)["data"]["result"]
        except urllib.error.HTTPError as error:
            error.close()
            raise

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        yield query
        process.kill()


def pass_a_check(cluster, flavor):
    check = cluster.name("sign-off")
    cluster.create(builders.muster_object("AdmissionCheck", check, controllerName="example.com/sign-off"))
    active = {"status": {"conditions": [{"type": "Active", "status": "True"}]}}
    cluster.patch("AdmissionCheck", check, active, "status")
    cluster.add_queue("checked", flavor, admissionChecksStrategy={"admissionChecks": [{"name": check}]})
    cluster.create(builders.job("checked", queue="checked"))
    name = cluster.workload("checked")["metadata"]["name"]
    cluster.wait_condition("Workload", name, "QuotaReserved")
    ready = [{"op": "replace", "path": "/status/admissionChecks/0/state", "value": "Ready"}]
    cluster.patch("Workload", name, ready, "status", how="json")
    cluster.wait_running(1, job="checked")


def test_every_panel_has_data(cluster, prometheus):
    cluster.add_nodes(per_rack=3)
    flavor = cluster.add_flavor()
    preemption = {"withinClusterQueue": "LowerPriority"}
    cluster.add_queue("main", flavor, gpus=16, cohortName=cluster.name("all"), preemption=preemption)
    urgent = {"muster.dev/priority-class": cluster.name("urgent")}
    priority = builders.muster_object("WorkloadPriorityClass", cluster.name("urgent")) | {"value": 9}
    del priority["spec"]
    cluster.create(priority, builders.job("low", pods=2, gpus=8, queue="main", required=builders.RACK))
    cluster.wait_running(2, job="low")
    cluster.create(builders.job("high", pods=2, gpus=8, queue="main", labels=urgent))
    cluster.wait_running(2, job="high")
    cluster.create(builders.job("huge", pods=9, gpus=8, queue="main"))
    cluster.wait(lambda: condition(cluster.workload("huge"), "QuotaReserved")["status"] == "False")
    pass_a_check(cluster, flavor)

    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    assert len(queries) > 20
    for expression in queries:
        cluster.wait(lambda expression=expression: prometheus(expression), f"data for {expression}")
    [reserved] = prometheus(
        f'muster_quota_reserved{{cluster_queue="{cluster.name("main")}",resource="$resource"}}'
    )
    assert reserved["value"][1] == "16"
    labels = {
        value for series in prometheus('{__name__=~"muster_.*"}') for value in series["metric"].values()
    }
    assert not {"low", "high", "huge", cluster.workload("low")["metadata"]["name"]} & labels

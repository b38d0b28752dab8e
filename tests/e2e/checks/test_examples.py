import socket

from tests.e2e.checks.services import TOKEN, add_http_check, add_token, pki, post, running_example
from tests.e2e.checks.support import RUN_TIME, example, gated_queue, wait_inactive, wait_state
from tests.harness import builders


def test_the_example_controller(cluster):
    cluster.add_nodes()
    cluster.create(*example("controller"))
    with running_example("controller.py", KUBECONFIG=str(cluster.sandbox.kubeconfig)):
        gated_queue(cluster, "run-time")
        cluster.create(builders.job("bounded", queue="main", labels={RUN_TIME: "600"}))
        cluster.create(builders.job("endless", queue="main"))
        cluster.wait_running(1, job="bounded")
        wait_state(cluster, "endless", "Rejected", RUN_TIME)


def test_the_example_service(cluster):
    cluster.add_nodes()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"https://127.0.0.1:{port}"
    certificate = "--cert", pki(cluster, "tls.crt"), "--key", pki(cluster, "tls.key")
    with running_example("service.py", *certificate, "--port", port, TOKEN=TOKEN):
        check = add_http_check(cluster, f"{url}/check")
        cluster.patch("HTTPCheck", check, {"spec": {"tokenSecret": {"name": "absent"}}})
        assert "does not exist" in wait_inactive(cluster, check, "TokenUnreadable")
        add_token(cluster)
        cluster.patch("HTTPCheck", check, {"spec": {"tokenSecret": {"name": "approvals"}}})
        gated_queue(cluster, check)
        cluster.create(builders.job("small", queue="main"), builders.job("large", pods=3, queue="main"))
        cluster.wait_running(1, job="small")
        wait_state(cluster, "large", "Pending", "call back")
        decision = f"{url}/waiting/{cluster.namespace}/{cluster.workload('large')['metadata']['name']}"
        assert post(decision, pki(cluster, "ca.crt").read_text(), TOKEN, {"state": "Ready"})[0] == 200
        cluster.wait_running(3, job="large")

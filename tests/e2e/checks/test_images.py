from admission.checks.images.check import REPORTS
from tests.e2e.checks.support import (
    add_check,
    example,
    gated_queue,
    wait_inactive,
    wait_state,
    wait_stopped,
    with_image,
)
from tests.harness import builders

DIGEST = "sha256:" + "5a" * 32


def report(high):
    findings = [{"vulnerabilityID": "CVE-0", "severity": "HIGH", "fixedVersion": "2"}] * high
    return {
        "apiVersion": REPORTS.api_version,
        "kind": REPORTS.kind,
        "metadata": {"name": "job-good-main"},
        "report": {
            "registry": {"server": "registry.example.com"},
            "artifact": {"repository": "ml/trainer", "digest": DIGEST},
            "summary": {
                "criticalCount": 0,
                "highCount": high,
                "mediumCount": 3,
                "lowCount": 0,
                "unknownCount": 0,
            },
            "vulnerabilities": findings,
        },
    }


def test_an_image_runs_once_it_is_scanned_and_stops_when_a_rescan_finds_a_hole(cluster, install):
    cluster.add_nodes()
    cluster.create(*example("image-policy"))
    wait_inactive(cluster, "images", "APINotServed")
    install(REPORTS)
    gated_queue(cluster, "images")
    images = {
        "hub": "trainer",
        "tag": "registry.example.com/ml/trainer:v1",
        "good": f"registry.example.com/ml/trainer@{DIGEST}",
    }
    cluster.create(*(with_image(builders.job(name, queue="main"), image) for name, image in images.items()))
    wait_state(cluster, "hub", "Rejected", "docker.io/library/trainer")
    wait_state(cluster, "tag", "Rejected", "not pinned")
    wait_state(cluster, "good", "Pending", "no VulnerabilityReport")
    assert not cluster.pods()

    cluster.create(report(high=0))
    cluster.wait_running(1, job="good")
    cluster.patch(REPORTS.kind, "job-good-main", report(high=2))
    wait_state(cluster, "good", "Rejected", "2 High")
    wait_stopped(cluster, "good")


def test_a_check_is_active_only_while_its_parameters_are_right(cluster):
    check = add_check(cluster, "image-policy")
    assert "ImagePolicy" in wait_inactive(cluster, check, "ParametersMissing")
    reference = {"apiGroup": "muster.dev", "kind": "Budget", "name": "p"}
    cluster.patch("AdmissionCheck", check, {"spec": {"parameters": reference}})
    wait_inactive(cluster, check, "BadParametersRef")
    cluster.patch("AdmissionCheck", check, {"spec": {"parameters": {"kind": "ImagePolicy"}}})
    wait_inactive(cluster, check, "ParametersNotFound")
    cluster.create(builders.muster_object("ImagePolicy", "p", allowedRegistries=["https://example.com"]))
    assert "allowedRegistries[0]" in wait_inactive(cluster, check, "InvalidParameters")
    cluster.patch("ImagePolicy", "p", {"spec": {"allowedRegistries": ["example.com"]}})
    cluster.wait_condition("AdmissionCheck", check, "Active")
    cluster.delete("ImagePolicy", "p")
    wait_inactive(cluster, check, "ParametersNotFound")
    assert "muster.dev/image-policy" in wait_inactive(
        cluster, add_check(cluster, "images"), "UnknownController"
    )

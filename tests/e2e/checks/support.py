"""What the tests of the built-in checks share."""

import yaml

from muster.shipped import CONFIG
from tests.harness import builders
from tests.harness.api import condition

EXAMPLES = CONFIG / "examples/checks"
RUN_TIME = "muster.dev/max-exec-time-seconds"


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def add_check(cluster, controller, parameters=None, **spec):
    """Creates the parameters and a check named after the controller, and returns the check's name."""
    if parameters:
        cluster.create(parameters)
        spec["parameters"] = {
            "apiGroup": "muster.dev",
            "kind": parameters["kind"],
            "name": parameters["metadata"]["name"],
        }
    name = cluster.name(controller)
    cluster.create(
        builders.muster_object("AdmissionCheck", name, controllerName=f"muster.dev/{controller}", **spec)
    )
    return name


def gated_queue(cluster, *checks, **options):
    for check in checks:
        cluster.wait_condition("AdmissionCheck", check, "Active")
    rules = [{"name": check} for check in checks]
    return cluster.add_queue(admissionChecksStrategy={"admissionChecks": rules}, **options)


def wait_inactive(cluster, check, reason):
    def active():
        found = condition(cluster.get("AdmissionCheck", check), "Active")
        return (found["status"], found["reason"]) == ("False", reason) and found["message"]

    return cluster.wait(active, f"{check} to be inactive with {reason}")


def check_state(cluster, job):
    return cluster.workload(job)["status"]["admissionChecks"][0]


def wait_state(cluster, job, state, words=""):
    def reached():
        found = check_state(cluster, job)
        return found["state"] == state and words in found.get("message", "") and found

    return cluster.wait(reached, f"the check of {job} to be {state} with {words!r}")


def wait_stopped(cluster, job):
    cluster.wait(
        lambda: cluster.get("Job", job)["spec"]["suspend"] and not cluster.pods(job), f"{job} to stop"
    )


def with_image(job, image):
    job["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return job

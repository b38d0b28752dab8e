"""What the engine observes of a gang's pods, and which of them a shrinking gang gives up."""

from msgspec.structs import replace

from admission.jobs.job import GenericJob
from admission.jobs.members import surplus
from admission.jobs.observe import AttemptHistory, PodDisruptionBudget, observe_job
from admission.jobs.pods import JobPod, PodStop
from admission.policy.config import DisruptionBudget
from admission.policy.effects import DesiredJob
from placement.model.constraints import LabelSelector
from placement.model.gang import Node
from placement.model.outcome import Plan

NODES = {name: Node(name, {}, ready=name != "silent") for name in ("n1", "n2", "n3", "silent")}


def member(name, node="n1", **changes):
    plain = JobPod("team/w", name, name, "main", "r", None, node, "Running", True, False, {"app": "llm"})
    return replace(plain, **changes)


def observed(*changes, needed=2, active=0, desired=None, budgets=()):
    identity = {"subject": None, "workload_name": "w", "revision": 1, "fingerprint": 1}
    return observe_job(
        {pod.uid: pod for pod in changes}.values(),
        AttemptHistory.of("r", changes),
        running_attempt=1,
        admitted={"main": 2},
        nodes=NODES,
        budgets=budgets,
        job=GenericJob(**identity, needed={"main": needed}, attempt=1, reservation="r", active_pods=active),
        desired=desired,
    )


def test_terminating_pods_count_until_they_or_their_node_are_gone():
    assert observed(member("a", terminating=True), member("b", "silent", terminating=True)).pods == 2
    assert observed(member("a", "gone", terminating=True), member("b", phase="Failed")).pods == 0
    assert observed(active=2).pods == 2, "the job's own count covers a watch that lags"
    lost = observed(member("a", "gone"), member("b", "silent"))
    assert (lost.removed_nodes, lost.unreachable_nodes) == (("gone",), ("silent",))


def test_a_finished_pod_is_ready_and_its_slot_returns_once_the_job_agrees():
    pods = member("a"), member("b", phase="Succeeded", ready=False)
    assert (observed(*pods).ready, observed(*pods).reclaimable) == (True, {})
    assert observed(*pods, needed=1).reclaimable == {"main": 1}
    assert not observed(member("a"), member("b", ready=False)).ready


def test_only_a_pod_that_failed_by_itself_counts_against_its_node():
    deleted = member("a", terminating=True), member("a", terminating=True, phase="Failed")
    earlier = member("c", "n3", phase="Failed", reservation="old")
    assert observed(*deleted, member("b", "n2", phase="Failed"), earlier).failed_nodes == {"b": "n2"}


def test_an_acknowledgement_counts_only_for_the_present_notice():
    desired = DesiredJob(1, "r", {"main": 2}, notice_deadline=60.0)
    assert observed(
        member("a", stop=PodStop(acknowledged="1970-01-01T00:01:00Z")), desired=desired
    ).notice_acknowledged
    assert not observed(
        member("a", stop=PodStop(acknowledged="1970-01-01T00:00:30Z")), desired=desired
    ).notice_acknowledged
    assert not observed(member("a")).notice_acknowledged


def test_budgets_are_reported_with_the_members_that_they_cover():
    ours, theirs = (
        PodDisruptionBudget(DisruptionBudget(app, 1), LabelSelector({"app": app})) for app in ("llm", "web")
    )
    assert observed(member("a"), member("b"), budgets=[ours, theirs]).disruption_budgets == (
        (ours.budget, 2),
    )


def test_a_shrinking_gang_gives_up_the_pods_on_its_last_slots():
    plan = Plan({"main": ("n1", "n2", "n2", "n3")})
    members = [member("a", "n3"), member("b", "n2", rank=2), member("c", "n2", rank=1), member("d", "n1")]
    assert {one.name for one in surplus(members, {"main": 2}, plan)} == {"a", "b"}
    assert surplus(members, {"main": 4}, plan) == []

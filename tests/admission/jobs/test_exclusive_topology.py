"""Spread and exclusive slices, the operators' exclusive-topology, and finished work that keeps its slots."""

import pytest

from admission.jobs import trainer
from admission.jobs.children import child_job_of
from admission.jobs.compression import JobCompressor
from admission.jobs.description import kind_of, known_kinds
from admission.jobs.gated.sets import replica_roles
from admission.jobs.kueue import Kueue
from admission.jobs.roles import InvalidJob, read_roles, refuse_unsupported
from admission.jobs.suspendable import JobSource, parse_job
from admission.jobs.unstructured import write
from admission.jobs.workload_spec import PodDefaults, apply_plain_gangs, desired_workload
from admission.policy.config import Config
from admission.webhooks.jobs import prepared_for_queue
from admission.webhooks.narrowing import leaderless_selectors
from kube import keys
from placement.model.gang import Slice
from tests.admission.jobs.documents import JOB, job
from tests.e2e.kinds.support import example

KINDS = known_kinds([])
JOBSET, LWS = "alpha.jobset.sigs.k8s.io/exclusive-topology", "leaderworkerset.sigs.k8s.io/exclusive-topology"
NAME = "jobset.sigs.k8s.io/replicatedjob-name"
PAIRS = {keys.PODSET_SLICE_REQUIRED_TOPOLOGY: "rack", keys.PODSET_SLICE_SIZE: "2"}
WORKERS = ("spec", "replicatedJobs", 1, "template")


def desired(raw):
    return desired_workload(raw, read_roles(kind_of(KINDS, raw), raw), PodDefaults(), 100)


def annotated(name, annotations, at=()):
    (raw,) = example(name)
    raw["metadata"] |= {"namespace": "team", "uid": "u", "resourceVersion": "1", "annotations": {}}
    for key, value in annotations.items():
        write(raw, (*at, "metadata", "annotations", key), value)
    return raw


@pytest.mark.parametrize(
    ("flag", "field"), [(keys.PODSET_SLICE_SPREAD, "spread"), (keys.PODSET_SLICE_EXCLUSIVE, "exclusive")]
)
def test_a_flag_applies_to_the_widest_slices_and_needs_some(flag, field):
    nested = '[{"topology": "rack", "size": 4}, {"topology": "host", "size": 2}]'
    (role,) = desired(
        job(8, pod_annotations={flag: "true", keys.PODSET_SLICE_CONSTRAINTS: nested})
    ).spec.pod_sets
    assert role.topology_request.slices == (Slice("rack", 4, **{field: True}), Slice("host", 2))
    with pytest.raises(InvalidJob, match=f"{flag} needs"):
        desired(job(pod_annotations={flag: "true"}))
    with pytest.raises(InvalidJob, match="one of true, false"):
        desired(job(pod_annotations=PAIRS | {flag: "yes"}))


@pytest.mark.parametrize(
    ("flags", "count", "finished"), [({}, 3, []), ({keys.PODSET_SLICE_SPREAD: "true"}, 6, [0, 3, 4])]
)
def test_spread_slices_stay_whole_when_some_indexes_have_finished(flags, count, finished):
    status = {"succeeded": 2, "completedIndexes": "3-4", "failedIndexes": "0"}
    (role,) = desired(job(6, status, pod_annotations=PAIRS | flags)).spec.pod_sets
    assert (role.count, role.finished_ranks, bool(role.topology_request.slices)) == (
        count,
        finished,
        bool(flags),
    )


def test_each_job_of_a_jobset_is_an_exclusive_slice_and_a_jobs_own_annotation_wins():
    raw = annotated("jobset", {JOBSET: "host"}, WORKERS)
    assert [len(role.topology_request.slices) for role in desired(raw).spec.pod_sets] == [0, 1]
    raw["metadata"]["annotations"][JOBSET] = "rack"
    how = {"exclusive": True, "among": NAME, "leader_first": True}
    driver, workers = desired(raw).spec.pod_sets
    assert driver.topology_request.slices == (Slice("rack", 1, **how),)
    assert workers.topology_request.slices == (Slice("host", 2, **how),)


def test_a_jobset_without_the_annotation_is_known_to_those_that_have_it():
    assert all(NAME in role.constraints.labels for role in desired(annotated("jobset", {})).spec.pod_sets)


def test_a_leaderworkerset_shares_a_domain_and_starts_with_its_leader_also_among_plain_gangs():
    raw = annotated("leaderworkerset", {LWS: "rack"})
    del raw["spec"]["startupPolicy"]
    config = Config(namespace_labels={"team": {keys.PLAIN_GANGS: "true"}})
    spec = apply_plain_gangs(desired(raw), config, "team").spec
    assert (spec.topology_request.required, [role.stage for role in spec.pod_sets]) == ("rack", [0, 1])


@pytest.mark.parametrize(
    ("name", "annotations", "message"),
    [
        ("jobset", {JOBSET: "a rack"}, "exclusive-topology must be a node label key"),
        ("leaderworkerset", {LWS: "a rack"}, "exclusive-topology must be a node label key"),
        (
            "leaderworkerset",
            {LWS: "rack", keys.REQUIRED_TOPOLOGY: "zone"},
            "remove muster.dev/required-topology",
        ),
    ],
)
def test_a_mistake_is_named(name, annotations, message):
    with pytest.raises(InvalidJob, match=message):
        desired(annotated(name, annotations))


def test_slices_may_not_straddle_exclusive_jobs():
    raw = annotated("jobset", PAIRS | {keys.PODSET_SLICE_SIZE: "4"}, (*WORKERS, "spec", "template"))
    raw["metadata"]["annotations"][JOBSET] = "block"
    with pytest.raises(InvalidJob, match="gives each 2 pods a block"):
        desired(raw)


def test_a_set_that_grows_pod_by_pod_cannot_have_exclusive_slices():
    raw = annotated("statefulset", PAIRS | {keys.PODSET_SLICE_EXCLUSIVE: "true"}, ("spec", "template"))
    with pytest.raises(InvalidJob, match="slices of a StatefulSet can be neither spread nor exclusive"):
        replica_roles(kind_of(KINDS, raw), raw)


def test_exclusive_subgroups_need_all_their_pods_at_once():
    raw = annotated("leaderworkerset", {LWS.replace("/", "/subgroup-"): "rack"})
    with pytest.raises(InvalidJob, match="with startupPolicy LeaderReady"):
        refuse_unsupported(kind_of(KINDS, raw), raw)
    del raw["spec"]["startupPolicy"]
    refuse_unsupported(kind_of(KINDS, raw), raw)


def parsed(raw):
    kind = kind_of(KINDS, raw)
    return parse_job(
        JobSource(None, kind, Kueue(), 128, JobCompressor()), prepared_for_queue(kind, raw, [], frozen=False)
    )


@pytest.mark.parametrize(
    ("policy", "used", "kept"),
    [
        ({}, 0, False),
        ({"maxRestarts": 2}, 1, True),
        ({"maxRestarts": 2}, 2, False),
        ({"rules": [{"action": "RestartJobSetAndIgnoreMaxRestarts"}]}, 0, True),
    ],
)
def test_a_jobset_keeps_its_finished_slots_while_it_may_restart(policy, used, kept):
    raw = annotated("jobset", {}) | {"status": {"restartsCountTowardsMax": used}}
    raw["spec"]["failurePolicy"] = policy
    assert parsed(raw).kept_roles == ({"driver", "workers"} if kept else set())


def test_a_child_jobs_finished_index_is_a_finished_rank_of_its_exclusive_role():
    labels, owner = {keys.WORKLOAD: "w", "jobset.sigs.k8s.io/job-index": "1"}, {"name": "s", "uid": "u"}
    child = job(
        2,
        {"succeeded": 1, "completedIndexes": "1"},
        pod_labels=labels,
        pod_annotations={keys.POD_SET: "workers"},
    )
    child["metadata"]["ownerReferences"] = [
        owner | {"apiVersion": "v1", "kind": "JobSet", "controller": True}
    ]
    parent = parsed(annotated("jobset", {JOBSET: "rack"})).with_children([child_job_of(JOB, child)])
    workers = desired_workload(*parent.describe(), PodDefaults(), 100).spec.pod_sets[1]
    assert (workers.count, workers.finished_ranks, parent.kept_roles) == (4, [3], {"workers"})


def test_a_trainjob_takes_the_annotation_from_its_runtime():
    runtime, raw = example("trainjob")
    write(runtime, ("spec", "template", "metadata", "annotations", JOBSET), "rack")
    (role,) = desired(trainer.with_runtime(raw, trainer.snapshot(runtime))).spec.pod_sets
    assert [(each.key, each.size, each.leader_first) for each in role.topology_request.slices] == [
        ("rack", 3, True)
    ]


def test_the_followers_of_a_finished_leader_are_sent_to_their_planned_domain():
    slices = [{"key": "rack", "size": 2, "leaderFirst": True}]
    role = {"name": "main", "finishedRanks": [1, 2], "topology": {"slices": slices}}
    spec = {"gang": {"roles": [role]}, "plan": {"sliceDomains": {"main": [{"rack": "a"}, {"rack": "b"}]}}}
    assert leaderless_selectors(spec) == {("main", 2): {"rack": "b"}, ("main", 3): {"rack": "b"}}

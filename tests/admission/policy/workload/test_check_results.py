"""Results that come twice, late or out of order, by either way in, and across restarts."""

import pytest

from admission.policy.effects import UpdateStatus
from kube.api.meta import Time
from tests.admission.policy.workload.builders import ScriptedLifecycle, as_json


@pytest.fixture
def simulation():
    simulation = ScriptedLifecycle(checks={"gate": {}}, lifecycle={"backoffBaseSeconds": 0})
    simulation.add("a")
    return simulation


@pytest.mark.parametrize("restart", [False, True])
def test_nothing_said_about_an_earlier_version_moves_the_state_back(simulation, restart):
    results = [simulation.result("a", state) for state in ("Ready", "Pending", "Retry")]
    assert simulation.send("a", results[0])
    if restart:
        simulation.restart()
    assert not any(simulation.send("a", result) for result in results)
    assert (simulation.running(), len(simulation.decided("a", "Admitted"))) == ({"a": 1}, 1)


def test_a_rejection_counts_even_when_a_ready_overtook_it(simulation):
    rejection = simulation.result("a", "Rejected")
    simulation.answer("a", "Ready")
    assert simulation.send("a", rejection)
    assert simulation.running() == {}


@pytest.mark.parametrize("state", ["Ready", "Retry", "Rejected"])
def test_a_result_never_counts_for_a_later_attempt(simulation, state):
    late = simulation.result("a", state)
    simulation.answer("a", "Retry")
    assert not simulation.send("a", late)
    simulation.write_check("a", state, attempt=late.attempt, version=late.version)
    assert (simulation.check("a").state, simulation.check("a").attempt, simulation.running()) == (
        "Pending",
        2,
        {},
    )


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("while_down", [False, True])
def test_a_controller_need_only_flip_the_state(simulation, whole, while_down):
    for state in ("Retry", "Ready"):
        simulation.write_check("a", state, whole=whole, observed=not while_down)
        if while_down:
            simulation.restart()
    assert simulation.running() == {"a": 2}
    assert simulation.check("a").retry_count == 1
    assert simulation.decided("a", "Check")[-1].actor == "example.com/gate"


def test_a_stale_result_written_while_the_engine_was_down_is_corrected(simulation):
    simulation.answer("a", "Ready")
    simulation.write_check("a", "Retry", observed=False, version=1)
    simulation.restart()
    assert (simulation.check("a").state, simulation.running()) == ("Ready", {"a": 1})


@pytest.mark.parametrize("second", ["Retry", "Pending", "Rejected"])
def test_a_second_flip_counts_although_the_first_is_not_stored_yet(simulation, second):
    simulation.block(UpdateStatus)
    simulation.write_check("a", "Ready")
    simulation.write_check("a", second)
    simulation.block()
    assert simulation.running() == {}


def test_the_same_flip_seen_twice_counts_once(simulation):
    simulation.block(UpdateStatus)
    simulation.write_check("a", "Retry")
    simulation.edit("a", lambda raw: raw["metadata"].update(labels={"touched": "yes"}))
    simulation.block()
    assert (simulation.status("a").attempt, simulation.check("a").retry_count) == (2, 1)


def test_a_rejection_counts_although_the_next_attempt_has_begun_in_memory(simulation):
    simulation.block(UpdateStatus)
    simulation.set_reservation_phase("a", "Failed")
    simulation.write_check("a", "Rejected")
    simulation.block()
    assert not simulation.workloads["a"].spec.active


@pytest.mark.parametrize("restart", [False, True])
def test_ready_written_once_during_the_backoff_after_a_retry_counts(restart):
    simulation = ScriptedLifecycle(checks={"gate": {}})
    simulation.add("a")
    simulation.write_check("a", "Retry", whole=True)
    assert (simulation.charged("a"), simulation.check("a").state) == (0, "Pending")
    simulation.write_check("a", "Ready", whole=True)
    if restart:
        simulation.restart()
    assert simulation.running() == {}
    simulation.advance(10)
    assert simulation.running() == {"a": 2}


@pytest.mark.parametrize("late", [{"state": "Retry"}, {"state": "Ready", "attempt": 1, "version": 1}])
def test_other_results_while_the_workload_has_no_quota_do_not_count_and_start_no_fight(late):
    simulation = ScriptedLifecycle(checks={"gate": {}})
    simulation.add("a")
    simulation.answer("a", "Retry")
    before = simulation.writes
    simulation.write_check("a", **late)
    assert simulation.writes == before
    simulation.advance(10)
    assert (simulation.charged("a"), simulation.check("a").state, simulation.running()) == (8, "Pending", {})


def test_an_echo_does_not_bring_back_an_older_message_but_a_controller_may_reword(simulation):
    simulation.block(UpdateStatus)
    simulation.answer("a", "Pending", message="waiting for approval")
    simulation.engine.observe_workload(simulation.workloads["a"], simulation.now)
    simulation.block()
    assert simulation.check("a").message == "waiting for approval"
    simulation.write_check("a", "Pending", message="asked the team lead")
    assert simulation.engine.status_update("a").status.admission_checks[0].message == "asked the team lead"


def test_an_outside_controller_renews_ready_with_a_later_time():
    simulation = ScriptedLifecycle(checks={"gate": {"readyLifetimeSeconds": 100}})
    simulation.add("a")
    simulation.write_check("a", "Ready")
    simulation.advance(90)
    simulation.write_check("a", "Ready", lastTransitionTime=Time(simulation.now).text())
    simulation.advance(90)
    assert simulation.check("a").state == "Ready"


@pytest.mark.parametrize("field", ["admissionChecks", "acceptedChecks"])
def test_removing_a_check_from_the_status_does_not_pass_it(simulation, field):
    simulation.edit("a", lambda raw: raw["status"].pop(field))
    assert (simulation.check("a").state, simulation.running()) == ("Pending", {})
    simulation.write_check("a", "Ready")
    assert simulation.running() == {"a": 1}


def test_a_controller_that_writes_only_the_fields_of_kueue_is_accepted(simulation):
    def as_kueue(raw):
        raw["status"] = {field: raw["status"][field] for field in ("conditions", "admission")}
        raw["status"]["admissionChecks"] = [{"name": "gate", "state": "Ready"}]

    simulation.edit("a", as_kueue)
    assert simulation.running() == {"a": 1}


def late_write(simulation):
    """The status that a leader sent before it was deposed, and that arrives once the next has started."""
    simulation.block(UpdateStatus)
    simulation.add("b")
    late = as_json(simulation.engine.status_update("b").status)
    simulation.advance(1)
    simulation.blocked = ()
    simulation.restart()
    simulation.block(UpdateStatus)
    simulation.edit("b", lambda raw: raw.update(status=late))


@pytest.mark.parametrize("fields", [None, ("conditions", "admission", "admissionChecks")])
def test_ready_for_the_admission_of_a_deposed_leader_does_not_count_for_another(simulation, fields):
    def approve(raw):
        raw["status"] = {field: raw["status"][field] for field in fields or raw["status"]}
        raw["status"]["admissionChecks"][0]["state"] = "Ready"

    late_write(simulation)
    simulation.edit("b", approve)
    simulation.edit("b", lambda raw: raw["metadata"].update(labels={"touched": "yes"}))
    simulation.block()
    assert (simulation.check("b").state, simulation.running()) == ("Pending", {})
    simulation.write_check("b", "Ready")
    assert list(simulation.running()) == ["b"]


def test_a_rejection_counts_although_a_deposed_leader_wrote_the_status(simulation):
    late_write(simulation)
    simulation.write_check("b", "Rejected")
    simulation.block()
    assert not simulation.workloads["b"].spec.active


def test_ready_counts_on_the_status_that_a_new_leader_found(simulation):
    simulation.restart()
    assert simulation.status("a").epoch != 1
    simulation.write_check("a", "Ready")
    assert simulation.running() == {"a": 1}

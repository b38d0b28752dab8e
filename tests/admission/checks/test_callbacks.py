import pytest
from msgspec import structs

from admission.checks.service.protocol import Reply, Ticket, callback_result, read_reply, sign, verify
from kube.api.meta import Time
from kube.api.workload import WorkloadStatus
from tests.admission.checks.builders import state, workload

TICKET = Ticket("team", "train", "uid-1", "gate", attempt=2, version=3, state="Pending")


def test_a_token_opens_only_its_own_ticket():
    token, other = sign(TICKET, b"key"), sign(structs.replace(TICKET, attempt=3), b"key")
    assert verify(token, b"key") == TICKET
    spliced = f"{token.split('.')[0]}.{other.split('.')[1]}"
    assert not any(verify(bad, b"key") for bad in ("", ".", "é.é", spliced, sign(TICKET, b"other")))


@pytest.mark.parametrize(
    ("reply", "attempt", "version", "stored", "expected"),
    [
        ("Ready", 2, 3, "Pending", "Applied"),
        ("Ready", 2, 3, "Ready", "Duplicate"),
        ("Ready", 2, 4, "Ready", "Duplicate"),
        ("Ready", 2, 5, "Pending", "Stale"),
        ("Ready", 2, 4, "Retry", "Stale"),
        ("Ready", 3, 3, "Pending", "Stale"),
        ("Ready", 2, 2, "Pending", "Early"),
        ("Ready", 1, 9, "Retry", "Early"),
        ("Pending", 2, 4, "Ready", "Stale"),
        ("Rejected", 2, 4, "Ready", "Applied"),
        ("Rejected", 3, 4, "Ready", "Stale"),
        ("Retry", 2, 4, "Rejected", "Stale"),
        ("Retry", 2, 4, "Retry", "Duplicate"),
    ],
)
def test_which_callbacks_count(reply, attempt, version, stored, expected):
    status = WorkloadStatus(attempt=attempt, admission_checks=[state(stored, version=version)])
    assert callback_result(TICKET, Reply(reply), workload(status=status)) == expected


@pytest.mark.parametrize(
    ("reply", "since", "expected"),
    [
        ("Ready", "1970-01-01T00:00:10.500000Z", "Applied"),
        ("Ready", "1970-01-01T00:00:07Z", "Stale"),
        ("Ready", "1970-01-01T00:00:11Z", "Early"),
        ("Rejected", "1970-01-01T00:00:07Z", "Applied"),
    ],
)
def test_a_request_that_was_never_stored_does_not_pass_a_later_one_of_its_version(reply, since, expected):
    status = WorkloadStatus(attempt=2, admission_checks=[state(version=3, last_transition_time=Time(10.5))])
    ticket = structs.replace(TICKET, since=since)
    assert callback_result(ticket, Reply(reply), workload(status=status)) == expected


def test_a_job_made_again_under_its_name_is_another_job():
    status = WorkloadStatus(attempt=2, admission_checks=[state(version=3)])
    assert (
        callback_result(structs.replace(TICKET, uid="older"), Reply("Ready"), workload(status=status))
        == "Stale"
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"<html>", "malformed"),
        (b"{}", "state"),
        (b'{"state": "ready"}', "state"),
        (b'{"state": "Retry", "requeueAfterSeconds": -1}', "requeueAfterSeconds"),
        (b" " * 65537, "longer than"),
    ],
    ids=range(5),
)
def test_a_wrong_reply_names_its_fault(body, words):
    with pytest.raises(ValueError, match=words):
        read_reply(body)

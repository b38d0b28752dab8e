"""A tenant's usage is spread over several records, which are written one at a time."""

import pytest

from admission.checks.budget import ledger, prices
from admission.checks.budget.report import usage_rows
from admission.checks.budget.shards import JOBS_PER_SHARD, Accounts
from admission.checks.budget.store import name_of, take_pages
from kube.api.budget import JobUsage
from kube.api.meta import Time
from tests.admission.checks.test_ledger import ALWAYS, budget, run


def two_shards():
    accounts = Accounts()
    return accounts.shards["q", "ns"], accounts.add_shard("q", "ns"), accounts.add_shard("q", "ns")


def test_a_job_goes_to_its_earlier_usage_or_else_to_the_first_shard_that_is_not_full():
    shards, first, second = two_shards()
    second.job_usage["known"] = JobUsage()
    assert (shards.record_for("new"), shards.record_for("known")) == (first, second)
    shards.jobs[0] = JOBS_PER_SHARD
    assert shards.record_for("new") is second
    shards.jobs[1] = JOBS_PER_SHARD
    assert (shards.record_for("new"), shards.record_for("known")) == (None, second)


def test_a_job_returns_to_a_shard_that_may_still_be_stored_with_its_meter():
    shards, first, second = two_shards()
    shards.closed["job"] = second
    shards.note_stored(first, ())
    shards.note_stored(second, {"job"})
    assert shards.record_for("job") is second
    shards.note_stored(second, ())
    assert shards.record_for("job") is first


def test_a_job_that_is_kept_out_of_the_pages_is_still_known_to_have_started():
    shards, first, _ = two_shards()
    first.written_at = Time(1010)
    first.job_usage = {str(number): JobUsage(job="x" * 200) for number in range(1000)}
    assert take_pages(first, ledger.day_of(0), kept={"0"})
    assert shards.has_seen_start("0", 1005) and not shards.has_seen_start("1", 1005)


def test_a_new_shard_has_the_history_of_prices():
    accounts = Accounts()
    shards, first = accounts.shards["q", "ns"], accounts.add_shard("q", "ns")
    prices.note_prices(first, budget(h100=3600), 0)
    prices.note_prices(first, budget(h100=7200), 100)
    second = accounts.add_shard("q", "ns")
    run(second, 90, 110, gpus=1)
    assert usage_rows(shards.records, [], ALWAYS, 200, budget(h100=7200))[0]["spent"] == pytest.approx(30)


def test_a_pod_is_counted_once_whichever_shard_has_it():
    shards, _, second = two_shards()
    run(second, 0, 100)
    assert shards.is_counted("u", "u/0", 100)
    ledger.settle(second, 1000)
    assert not second.ended_pods and shards.is_counted("u", "u/0", 100)
    assert not shards.is_counted("u", "u/900", 950)


@pytest.mark.parametrize(
    ("uid", "started", "seen"),
    [("other", 1000, True), ("other", 1001, False), ("own", 1001, True), ("own", 1011, False)],
)
def test_a_start_after_the_last_complete_flush_is_known_only_from_the_jobs_own_shard(uid, started, seen):
    shards, first, _ = two_shards()
    first.written_at, first.job_usage["own"] = Time(1010), JobUsage()
    ledger.settle(first, 1000)
    assert shards.has_seen_start(uid, started) == seen


def test_a_report_adds_up_the_shards_and_the_pages_of_each():
    shards, *records = two_shards()
    pages = []
    for record in records:
        for number in range(3000):
            uid = f"{record.shard}-{number}"
            record.job_usage[uid] = JobUsage(user=f"user-{record.shard}", job=uid)
            run(record, 0, 3600, gpus=record.shard + 1, uid=uid)
        pages += take_pages(record, ledger.day_of(0))
    stored = [*shards.records, *pages]
    assert {page.shard for page in pages} == {0, 1} and len(set(map(name_of, stored))) == len(stored)
    rows = usage_rows(stored, ["user"], ALWAYS, 4000)
    assert [(row["user"], row["gpuHours"]) for row in rows] == [("user-0", 3000), ("user-1", 6000)]

"""A Lease that changes under a replica: won by a rival during a read, or deleted while it works."""

import asyncio
import contextlib
from types import SimpleNamespace

from kube.resources import CONFIG_MAPS, LEASES
from kube.runtime.client import connect
from kube.runtime.lease import Leadership, LeadershipLost


async def test_a_lease_won_during_a_rivals_read_is_not_taken_over(cluster):
    reading, leaders = asyncio.Event(), []

    async def work(name):
        leaders.append(name)
        await asyncio.Event().wait()

    async with connect(cluster.sandbox.kubeconfig) as client, connect(cluster.sandbox.kubeconfig) as delayed:
        quick = Leadership(client, cluster.namespace, "contested", "quick", address="quick")
        slow = Leadership(delayed, cluster.namespace, "contested", "slow")
        request = delayed.request

        async def read_once_the_watch_shows_the_winner(*arguments, urgent=False, **options):
            if urgent:
                reading.set()
            while urgent and not slow.leader_address:
                await asyncio.sleep(0.01)
            return await request(*arguments, urgent=urgent, **options)

        delayed.request = read_once_the_watch_shows_the_winner
        async with asyncio.TaskGroup() as tasks:
            rivals = [tasks.create_task(slow.lead(lambda: work("slow")))]
            await reading.wait()
            rivals.append(tasks.create_task(quick.lead(lambda: work("quick"))))
            await asyncio.to_thread(cluster.wait, lambda: slow.leader_address and leaders)
            await asyncio.to_thread(cluster.stays, lambda: leaders == ["quick"], 0.5)
            for rival in rivals:
                rival.cancel()


async def test_the_epoch_still_rises_when_the_lease_is_deleted(cluster):
    spec = {"holderIdentity": "gone", "leaseTransitions": 7, "leaseDurationSeconds": 600}
    async with connect(cluster.sandbox.kubeconfig) as client:
        await client.create(
            LEASES,
            {
                "metadata": {
                    "name": "held",
                    "namespace": cluster.namespace,
                    "annotations": {"muster.dev/address": "there"},
                },
                "spec": spec,
            },
        )
        standby = Leadership(client, cluster.namespace, "held", "standby")
        term = asyncio.create_task(standby.lead(standby.confirm))
        await asyncio.to_thread(cluster.wait, lambda: standby.leader_address)
        await client.delete(LEASES, "held", cluster.namespace)
        await term
    assert standby.epoch == 8


async def test_a_process_exits_if_its_work_outlives_its_leadership(cluster, monkeypatch):
    exited = asyncio.get_running_loop().create_future()
    monkeypatch.setattr("kube.runtime.lease._STOP_SECONDS", 0.05)
    monkeypatch.setattr("kube.runtime.lease.sys", SimpleNamespace(exit=exited.set_result))
    async with connect(cluster.sandbox.kubeconfig) as client, asyncio.timeout(30):

        async def deaf_to_the_end_of_its_term():
            if not exited.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await client.delete(LEASES, "stuck", cluster.namespace)
                    await asyncio.Event().wait()
                await exited

        leadership = Leadership(client, cluster.namespace, "stuck", "one", duration=2)
        await leadership.lead(deaf_to_the_end_of_its_term)
    assert exited.result() == 1


async def test_a_stalled_api_server_pauses_the_leaders_writes_and_changes_no_leader(cluster):
    leaders, responding, write, written = [], asyncio.Event(), asyncio.Event(), asyncio.Event()
    responding.set()
    async with connect(cluster.sandbox.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        request = client.request

        async def stalling(*arguments, urgent=False, **options):
            if urgent:
                await responding.wait()
            return await request(*arguments, urgent=urgent, **options)

        async def work(name):
            leaders.append(name)
            await write.wait()
            await client.create(CONFIG_MAPS, {"metadata": {"name": name, "namespace": cluster.namespace}})
            written.set()
            await asyncio.Event().wait()

        client.request = stalling
        first, second = (Leadership(client, cluster.namespace, "slow", name, duration=3) for name in "ab")
        rivals = [tasks.create_task(first.lead(lambda: work("a")))]
        await asyncio.to_thread(cluster.wait, lambda: leaders)
        rivals.append(tasks.create_task(second.lead(lambda: work("b"))))
        responding.clear()
        await asyncio.to_thread(cluster.wait, lambda: not first.leading)
        write.set()
        await asyncio.to_thread(cluster.stays, lambda: not written.is_set(), 1.5)  # The Lease expires.
        responding.set()
        await written.wait()
        await asyncio.to_thread(cluster.stays, lambda: leaders == ["a"], 2)
        for rival in rivals:
            rival.cancel()


async def test_a_leader_that_keeps_failing_lets_the_standby_lead(cluster):
    async def fail():
        await asyncio.to_thread(cluster.wait, lambda: healthy.leader_address)
        raise LeadershipLost

    async with connect(cluster.sandbox.kubeconfig) as client, asyncio.timeout(30):
        broken = Leadership(client, cluster.namespace, "failing", "broken", address="there", duration=600)
        healthy = Leadership(client, cluster.namespace, "failing", "healthy")
        failing = asyncio.create_task(broken.lead(fail))
        await asyncio.to_thread(cluster.wait, lambda: broken.leading)
        await healthy.lead(healthy.confirm)
        failing.cancel()
        await asyncio.wait([failing])
    assert healthy.epoch > 1


async def test_a_leader_without_a_standby_takes_its_own_lease_back_with_a_new_epoch(cluster):
    async def fail_once():
        if leadership.epoch == 1:
            raise LeadershipLost
        await leadership.confirm()

    async with connect(cluster.sandbox.kubeconfig) as client, asyncio.timeout(30):
        leadership = Leadership(client, cluster.namespace, "alone", "only", duration=600, has_standby=False)
        await leadership.lead(fail_once)
    assert leadership.epoch == 2

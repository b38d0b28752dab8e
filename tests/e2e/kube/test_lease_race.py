"""Two replicas that start together: the slower one must not take the Lease that the other has just won."""

import asyncio

from kube.client import connect
from kube.lease import Leadership


async def test_a_lease_won_during_a_rivals_read_is_not_taken_over(cluster):
    reading, leaders = asyncio.Event(), []

    async def work(name):
        leaders.append(name)
        await asyncio.Event().wait()

    async with connect(cluster.sandbox.kubeconfig) as client, connect(cluster.sandbox.kubeconfig) as delayed:
        quick = Leadership(client, cluster.namespace, "contested", "quick", address="quick")
        slow = Leadership(delayed, cluster.namespace, "contested", "slow")
        find = delayed.find

        async def find_once_the_watch_shows_the_winner(*arguments):
            reading.set()
            while not slow.leader_address:
                await asyncio.sleep(0.01)
            return await find(*arguments)

        delayed.find = find_once_the_watch_shows_the_winner
        async with asyncio.TaskGroup() as tasks:
            rivals = [tasks.create_task(slow.lead(lambda: work("slow")))]
            await reading.wait()
            rivals.append(tasks.create_task(quick.lead(lambda: work("quick"))))
            await asyncio.to_thread(cluster.wait, lambda: slow.leader_address and leaders)
            await asyncio.to_thread(cluster.stays, lambda: leaders == ["quick"], 0.5)
            for rival in rivals:
                rival.cancel()

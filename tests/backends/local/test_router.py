import asyncio
from collections import Counter

import pytest

from fanshot.backends.local.router import ReplicaHandle, Router
from fanshot.backends.ray.cluster import cpus_each
from fanshot.engine import FatalError, Message, Request

SYSTEM = "Be brief. "


def request(group, number):
    return Request([Message("user", (SYSTEM, f"{group} " * 100, "Think. " * (number % 2), str(number)))])


def router_of(count, capacity):
    router = Router(capacity)
    for number in range(count):
        router.add(ReplicaHandle(number))
    return router


async def settled(turns):
    """How many calls each replica has got."""
    await asyncio.wait(turns, timeout=0.05)
    return Counter(turn.result().worker for turn in turns if turn.done())


def ask(router, group, count):
    return [asyncio.create_task(router.acquire(request(group, number))) for number in range(count)]


async def test_each_group_goes_to_one_replica_whatever_they_all_share():
    router = router_of(2, 100)
    groups = [ask(router, group, 20) for group in "abcd"]
    assert [await settled(turns) for turns in groups] == [{0: 20}, {1: 20}, {0: 20}, {1: 20}]


async def test_a_group_of_more_than_a_fair_share_is_split():
    router = router_of(3, 100)
    large, small = ask(router, "a", 40), ask(router, "b", 20)
    assert (await settled(large), await settled(small)) == ({0: 20, 1: 20}, {2: 20})


@pytest.mark.parametrize("at_once", [128, 10_000], ids=["as they are tokenized", "all at once"])
@pytest.mark.parametrize(("groups", "size"), [(2, 1000), (5, 100), (9, 100), (10, 100), (16, 100)])
async def test_calls_that_all_fit_leave_no_replica_far_above_its_share(groups, size, at_once):
    router, turns = router_of(8, 1024), []
    requests = [request(group, number) for group in range(groups) for number in range(size)]
    for start in range(0, len(requests), at_once):
        turns += await asyncio.gather(*map(router.acquire, requests[start : start + at_once]))
    assert max(replica.load for replica in router.replicas) <= 1.25 * len(requests) / 8 + 1
    if at_once > len(requests) and groups > 8:  # Each replica's first group stays whole.
        assert all(len(set(turns[start : start + size])) == 1 for start in range(0, groups // 8 * 8 * size, size))


async def test_an_idle_replica_takes_a_waiting_group_and_only_then_helps():
    router = router_of(2, 4)
    first, second, third = (ask(router, group, count) for group, count in [("a", 8), ("b", 4), ("c", 4)])
    assert [await settled(turns) for turns in (first, second, third)] == [{0: 4}, {1: 4}, {}]
    for turn in second:
        router.release(turn.result())
    assert [await settled(turns) for turns in (first, third)] == [{0: 4}, {1: 4}]
    for turn in third:
        router.release(turn.result())
    assert await settled(first) == {0: 4, 1: 4}


async def test_a_conversation_stays_with_its_replica_while_that_lives():
    router, openings = router_of(3, 2), [request("a", number) for number in range(6)]
    replicas = await asyncio.gather(*map(router.acquire, openings))
    turns = [
        Request([Message("user", r.messages[0].text), Message("assistant", "A"), Message("user", "B")])
        for r in openings
    ]
    assert await asyncio.gather(*map(router.acquire, reversed(turns))) == replicas[::-1]
    for replica in replicas * 2:
        router.release(replica)
    router.remove(replicas[0], FatalError("It died."))
    assert await router.acquire(turns[0]) in router.replicas


async def test_calls_wait_for_a_replica_until_none_will_come():
    router = router_of(0, 1)
    cancelled, served, left = ask(router, "a", 3)
    assert not await settled([cancelled, served, left])
    cancelled.cancel()
    router.add(ReplicaHandle(7))
    assert await settled([served, left]) == {7: 1}
    router.fail(FatalError("All died."))
    with pytest.raises(FatalError, match="All died"):
        await left


@pytest.mark.parametrize(("nodes", "count", "each"), [([16], 4, 4), ([8, 2], 2, 4), ([0, 3, 3], 4, 1), ([2], 8, 0)])
def test_replicas_get_as_many_cpus_as_lets_all_fit(nodes, count, each):
    assert cpus_each([{"CPU": cpus} for cpus in nodes], count) == each

import asyncio
from collections import Counter

import pytest

from fanshot.backends.ray.cluster import cpus_each
from fanshot.backends.ray.placement import Host, Placement
from fanshot.engine import FatalError, Message, Request

SYSTEM = "Be brief. "


def request(group, number):
    return Request([Message("user", (SYSTEM, f"{group} " * 100, "Think. " * (number % 2), str(number)))])


def replicas(count, capacity):
    placement = Placement(capacity)
    for number in range(count):
        placement.add(Host(number))
    return placement


async def settled(turns):
    """How many calls each replica has got."""
    await asyncio.wait(turns, timeout=0.05)
    return Counter(turn.result().actor for turn in turns if turn.done())


def ask(placement, group, count):
    return [asyncio.create_task(placement.take(request(group, number))) for number in range(count)]


async def test_each_group_goes_to_one_replica_whatever_they_all_share():
    placement = replicas(2, 100)
    groups = [ask(placement, group, 20) for group in "abcd"]
    assert [await settled(turns) for turns in groups] == [{0: 20}, {1: 20}, {0: 20}, {1: 20}]


async def test_a_group_of_more_than_a_fair_share_is_split():
    placement = replicas(3, 100)
    large, small = ask(placement, "a", 40), ask(placement, "b", 20)
    assert (await settled(large), await settled(small)) == ({0: 20, 1: 20}, {2: 20})


async def test_an_idle_replica_takes_a_waiting_group_and_only_then_helps():
    placement = replicas(2, 4)
    first, second, third = (ask(placement, group, count) for group, count in [("a", 8), ("b", 4), ("c", 4)])
    assert [await settled(turns) for turns in (first, second, third)] == [{0: 4}, {1: 4}, {}]
    for turn in second:
        placement.release(turn.result())
    assert [await settled(turns) for turns in (first, third)] == [{0: 4}, {1: 4}]
    for turn in third:
        placement.release(turn.result())
    assert await settled(first) == {0: 4, 1: 4}


async def test_a_conversation_stays_with_its_replica_while_that_lives():
    placement, openings = replicas(3, 2), [request("a", number) for number in range(6)]
    hosts = await asyncio.gather(*map(placement.take, openings))
    turns = [
        Request([Message("user", r.messages[0].text), Message("assistant", "A"), Message("user", "B")])
        for r in openings
    ]
    assert await asyncio.gather(*map(placement.take, reversed(turns))) == hosts[::-1]
    for host in hosts * 2:
        placement.release(host)
    placement.remove(hosts[0], FatalError("It died."))
    assert await placement.take(turns[0]) in placement.hosts


async def test_calls_wait_for_a_replica_until_none_will_come():
    placement = replicas(0, 1)
    cancelled, served, left = ask(placement, "a", 3)
    assert not await settled([cancelled, served, left])
    cancelled.cancel()
    placement.add(Host(7))
    assert await settled([served, left]) == {7: 1}
    placement.fail(FatalError("All died."))
    with pytest.raises(FatalError, match="All died"):
        await left


@pytest.mark.parametrize(("nodes", "count", "each"), [([16], 4, 4), ([8, 2], 2, 4), ([0, 3, 3], 4, 1), ([2], 8, 0)])
def test_replicas_get_as_many_cpus_as_lets_all_fit(nodes, count, each):
    assert cpus_each([{"CPU": cpus} for cpus in nodes], count) == each

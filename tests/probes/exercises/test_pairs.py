import pytest
from preflight_probes.exercises._pairs import Search
from preflight_probes.exercises._records import Trial


def search(size, try_group):
    trials, rounds = [try_group(list(range(size)))], 0
    while groups := Search(trials).next_round(rounds):
        assert len({node for group in groups for node in group}) == sum(map(len, groups))
        trials += map(try_group, groups)
        rounds += 1
    return Search(trials), rounds


def failing_with(bad):
    return lambda group: Trial(group, len(group), "failed" if bad & set(group) else "ok", 1)


def slow_with(bad):
    return lambda group: Trial(group, len(group), "ok", 1, busbw_bytes_per_second=10 if bad & set(group) else 100)


@pytest.mark.parametrize("staged", [failing_with, slow_with])
@pytest.mark.parametrize("size", [3, 4, 5, 8, 65])
def test_any_one_bad_node_is_found(size, staged):
    for bad in range(size):
        found, rounds = search(size, staged({bad}))
        assert (set(found.culprits()), rounds <= 3) == ({bad}, True)


@pytest.mark.parametrize(("size", "bad"), [(2, {1}), (4, {0, 2}), (4, {1, 2}), (8, {0, 1, 5})])
def test_several_bad_nodes_or_one_of_two(size, bad):
    assert set(search(size, failing_with(bad))[0].culprits()) == bad


@pytest.mark.parametrize("size", [2, 3, 4])
def test_nobody_is_blamed_when_all_pairs_are_alike(size):
    def only_alone(group):
        return Trial(group, len(group), "ok" if len(group) == 1 else "hung", 1)

    assert search(size, slow_with(set()))[0].culprits() == search(size, only_alone)[0].culprits() == {}


def test_a_bad_link_is_not_a_bad_node():
    found, _ = search(4, lambda group: Trial(group, len(group), "hung" if {0, 1} <= set(group) else "ok", 1))
    assert (found.culprits(), [trial.nodes for trial in found.bad_links()]) == ({}, [[0, 1]])

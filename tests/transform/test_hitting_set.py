from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barcheck.support.errors import Deadline, DeadlineExceededError
from barcheck.transform.repair.hitting_set import find_minimum_cost_hitting_set

ELEMENTS = range(7)
TRIANGLE = [{0, 1}, {1, 2}, {0, 2}]
COSTS = st.lists(st.tuples(st.just(1), st.integers(0, 1), st.integers(-900, 0)), min_size=7, max_size=7)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sets(st.sampled_from(ELEMENTS), min_size=1, max_size=3), max_size=8), COSTS)
def test_minimum_cost_hitting_set_matches_exhaustive_search(sets, costs):
    def sum_costs(elements):
        return [sum(costs[element][index] for element in elements) for index in range(3)]

    subsets = (set(subset) for size in range(8) for subset in combinations(ELEMENTS, size))
    expected = min(sum_costs(subset) for subset in subsets if all(subset & members for members in sets))
    chosen = find_minimum_cost_hitting_set(sets, costs.__getitem__, Deadline())
    assert all(chosen & members for members in sets)
    assert sum_costs(chosen) == expected


def test_minimum_cost_hitting_set_is_none_with_an_empty_set():
    assert find_minimum_cost_hitting_set([{0}, set()], lambda _: (1,), Deadline()) is None


def test_minimum_cost_hitting_set_raises_after_the_deadline():
    with pytest.raises(DeadlineExceededError):
        find_minimum_cost_hitting_set(TRIANGLE, lambda _: (1,), Deadline(0))

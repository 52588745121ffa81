import pytest

from barcheck.lift.registry import EFFECT_HANDLERS, OpTraits, has_trait
from barcheck.support.graph import compute_reverse_postorder, find_natural_loops


@pytest.mark.parametrize(
    ("name", "trait", "expected"),
    [
        ("rocdl.mfma.f32.32x32x8f16", OpTraits.MATRIX, True),
        ("rocdl.mfma.f32.32x32x8f16", OpTraits.PURE, True),
        ("rocdl.permlane64", OpTraits.PURE, True),
        ("rocdl.permlane64", OpTraits.LANE_WISE, False),
        ("rocdl.exp2", OpTraits.LANE_WISE, True),
        ("rocdl.export", OpTraits.PURE, False),
        ("vector.contract", OpTraits.PURE, True),
        ("vector.load", OpTraits.PURE, False),
        ("tt.func", OpTraits.SYMBOL, True),
        ("gpu.launch_func", OpTraits.FUNCTION, False),
        ("rocdl.sched.barrier", OpTraits.SYNCHRONIZATION, True),
        ("rocdl.s.barrier.init", OpTraits.SYNCHRONIZATION, False),
        ("llvm.intr.stackrestore", OpTraits.STORE, False),
    ],
)
def test_has_trait_matches_entries_and_families(name, trait, expected):
    assert has_trait(name, trait) is expected


def test_synchronization_ops_access_no_memory():
    names = [name for name in EFFECT_HANDLERS if has_trait(name, OpTraits.SYNCHRONIZATION)]
    assert "gpu.barrier" in names
    assert [name for name in names if has_trait(name, OpTraits.MEMORY_ACCESS)] == []


def test_find_natural_loops_nests_and_omits_unreachable_nodes():
    successors = {0: [1], 1: [2, 4], 2: [2, 3], 3: [1], 4: [], 5: [2]}
    order = compute_reverse_postorder(0, successors)
    assert order == [0, 1, 2, 3, 4]
    assert find_natural_loops(order, successors) == {1: {1, 2, 3}, 2: {2}}

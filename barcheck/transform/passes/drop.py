"""`drop` removes a redundant barrier; `weaken` replaces one that orders only lanes with wavefront-scope fences."""

from barcheck.transform.barrier_sequences import BarrierSequence
from barcheck.transform.plan import Rewrite, RewritePlan

_WAIT_DESCRIPTIONS = {
    (False, False): "",
    (True, False): "ds accesses",
    (False, True): "copies",
    (True, True): "ds accesses and copies",
}


def _create_weakening_rewrite(plan: RewritePlan, sequence: BarrierSequence, ds: bool, copies: bool) -> Rewrite:
    printer = plan.find_reaching_kernels(sequence)[0].printer
    wait_note = f"; its wait for {_WAIT_DESCRIPTIONS[ds, copies]} stays" if ds or copies else ""
    lines = printer.format_wave_sync(printer.format_counter_wait(ds, copies))
    return Rewrite("weaken", f"it orders no two waves{wait_note}", tuple(lines))


def is_needed_between_waves(plan: RewritePlan, sequence: BarrierSequence) -> bool:
    """Whether `sequence` orders two waves, ignoring races on a wave's own copies. This decides most barriers."""
    violation = plan.validate_rewrite(sequence, _create_weakening_rewrite(plan, sequence, ds=False, copies=False))
    if violation and not violation.is_intra_wave_copy_race:
        plan.violations[sequence] = violation
        return True
    return False


def drop_barrier(plan: RewritePlan, sequence: BarrierSequence) -> bool:
    rewrite = Rewrite("drop", "it orders nothing")
    if violation := plan.validate_rewrite(sequence, rewrite):
        plan.violations[sequence] = violation
    else:
        plan.rewrites[sequence] = rewrite
    return not violation


def weaken_barrier(plan: RewritePlan, sequence: BarrierSequence) -> bool:
    for ds, copies in _WAIT_DESCRIPTIONS:
        if not plan.validate_rewrite(sequence, rewrite := _create_weakening_rewrite(plan, sequence, ds, copies)):
            plan.rewrites[sequence] = rewrite
            return True
    return False

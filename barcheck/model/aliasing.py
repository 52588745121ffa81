"""Cases in which LLVM's alias analysis must make a wave wait for its own tracked copy."""

from dataclasses import replace
from functools import cache

from barcheck.model import term_builder
from barcheck.model.kernel import Access, CompletionQueue, Event, Kernel, iterate_nested_events, map_events
from barcheck.model.substitution import Substitution
from barcheck.model.terms import TRUE, SymbolKind, Term, collect_atoms, const, get_kind_mask
from barcheck.model.uniformity import ThreadPair, UniformityAnalysis, UniformityLevel


def mark_thread_zero_accesses(kernel: Kernel) -> Kernel:
    """Returns `kernel` with `Access.includes_thread_zero` set."""
    accesses = {event: loops for event, loops in iterate_nested_events(kernel.body) if isinstance(event, Access)}
    if not any(access.queue is CompletionQueue.TRACKED for access in accesses):
        return kernel
    if len(kernel.buffers) > 1:
        # LLVM gives the accesses alias scopes when it lays out several LDS variables.
        return replace(kernel, body=map_events(kernel.body, _mark_misleading))
    uniformity = UniformityAnalysis(kernel, ThreadPair(kernel))
    substitute_thread_zero = Substitution({kernel.thread: const(0, kernel.thread.width)})

    def is_uniform(term: Term) -> bool:
        return uniformity.get_level(term) is UniformityLevel.WORKGROUP

    @cache
    def holds_in_thread_zero(condition: Term) -> bool:
        """Whether `condition` holds in thread 0 if it holds in any thread."""
        if condition.op == "all":
            return all(map(holds_in_thread_zero, condition.args))
        if substitute_thread_zero(condition) is TRUE or is_uniform(condition):
            return True
        # As in `t < n` or `t <= n`, a uniform upper bound on a value that is minimal in thread 0.
        if condition.op == "ult":
            value, bound = condition.args
        elif condition.op == "not" and condition.args[0].op == "ult":
            bound, value = condition.args[0].args
        else:
            return False
        return substitute_thread_zero(value) is const(value.lo, value.width) and is_uniform(bound)

    def mark_access(event: Event) -> Event:
        if not isinstance(event, Access):
            return event
        conditions = [
            event.guard,
            *(byte_range.guard for byte_range in event.byte_ranges),
            *(term for loop in accesses[event] for term in (loop.guard, loop.continue_condition)),
        ]
        return replace(event, includes_thread_zero=all(map(holds_in_thread_zero, conditions)))

    return replace(kernel, body=map_events(kernel.body, mark_access))


def _mark_misleading(event: Event) -> Event:
    return replace(event, misleads_alias_analysis=True) if isinstance(event, Access) else event


def is_awaited_by_compiler(copy: Access, later: Access) -> bool:
    """Whether LLVM waits for `copy` before the `later` access of the same wave.

    LLVM assumes that a copy writes only the bytes of lane 0, and neither waits nor preserves the order if it proves
    that `later` does not alias them. It cannot prove that if thread 0 executes both with the same address.
    """
    if copy.queue is not CompletionQueue.TRACKED or later.queue is not CompletionQueue.DS or len(copy.byte_ranges) != 1:
        return False
    if copy.misleads_alias_analysis or later.misleads_alias_analysis:
        return False
    if not copy.includes_thread_zero or not later.includes_thread_zero:
        return False
    thread_ids = collect_atoms([*copy.iterate_terms(), *later.iterate_terms()], get_kind_mask(SymbolKind.THREAD))
    substitute_thread_zero = Substitution({thread_id: const(0, thread_id.width) for thread_id in thread_ids})
    written, loop_mask = copy.byte_ranges[0], get_kind_mask(SymbolKind.LOOP, SymbolKind.ITERATION)
    copy_conditions, later_conditions = (
        {term for term in term_builder.get_conjuncts(access.guard) if term.symbol_mask & loop_mask}
        for access in (copy, later)
    )
    # Equal offset terms that vary by iteration give equal addresses only if one iteration executes both accesses.
    if (
        written.offset.symbol_mask & loop_mask
        and copy_conditions - later_conditions
        and later_conditions - copy_conditions
    ):
        return False
    return all(
        byte_range.size <= written.size
        and byte_range.buffer is written.buffer
        and substitute_thread_zero(byte_range.offset) is substitute_thread_zero(written.offset)
        for byte_range in later.byte_ranges
    )

"""Fuses loops that different waves run with the same trip count, such as a producer's and a consumer's.

Otherwise the pair analysis would take one thread through its whole loop before the other starts, and lose their phase
distance. No thread runs both loops, so each executes the same events in the same order.
"""

from dataclasses import replace

from barcheck.analysis.access_groups import list_nested_events
from barcheck.analysis.loop_summary import LoopSummary
from barcheck.model import term_builder
from barcheck.model.kernel import Barrier, Event
from barcheck.model.substitution import Substitution
from barcheck.model.terms import Term
from barcheck.model.uniformity import ThreadPair


def fuse_loops(body: tuple[Event, ...], threads: ThreadPair) -> tuple[Event, ...]:
    result: list[Event] = []
    for event in body:
        if not (isinstance(event, LoopSummary) and _try_fuse_with_earlier_loop(result, event, threads)):
            result.append(event)
    return tuple(
        replace(event, body=fuse_loops(event.body, threads)) if isinstance(event, LoopSummary) else event
        for event in result
    )


def _get_wave_selector(guard: Term, threads: ThreadPair) -> tuple[Term, frozenset[int]]:
    """Returns the conjuncts of `guard` that select whole waves by id, and the ids of those waves."""
    thread_conjuncts = (
        term for term in term_builder.get_conjuncts(guard) if term.symbol_mask and threads.is_thread_only(term)
    )
    selector = term_builder.all_of(*[term for term in thread_conjuncts if not threads.may_split_waves(term)])
    return selector, frozenset(
        wave for wave, is_selected in enumerate(threads.compute_wave_bounds(selector)[1]) if is_selected
    )


def _try_fuse_with_earlier_loop(earlier_events: list[Event], loop: LoopSummary, threads: ThreadPair) -> bool:
    """Fuses `loop` with an earlier loop of other waves. Events in between move before or after it, by their waves."""
    if not loop.guard.symbol_mask & threads.first.symbol_mask or not any(
        isinstance(event, Barrier) for event, _ in list_nested_events(loop.body)
    ):
        return False
    loop_waves, before, after = _get_wave_selector(loop.guard, threads)[1], list[Event](), list[Event]()
    for index in reversed(range(len(earlier_events))):
        event = earlier_events[index]
        waves = _get_wave_selector(event.guard, threads)[1]
        if waves <= loop_waves:
            before.insert(0, event)
        elif not waves.isdisjoint(loop_waves):
            break
        elif isinstance(event, LoopSummary) and (fused_loop := _fuse_loop_pair(event, loop, threads)):
            earlier_events[index:] = [*before, fused_loop, *after]
            return True
        else:
            after.insert(0, event)
    return False


def _fuse_loop_pair(first: LoopSummary, second: LoopSummary, threads: ThreadPair) -> LoopSummary | None:
    if first.iteration.hi != second.iteration.hi or first.iteration.is_constant:
        return None
    loops = first, second.substitute_terms(Substitution({second.iteration: first.iteration}))
    selectors = [_get_wave_selector(loop.guard, threads)[0] for loop in loops]
    residual_guards = [
        term_builder.all_of(*(set(term_builder.get_conjuncts(loop.guard)) - set(term_builder.get_conjuncts(selector))))
        for loop, selector in zip(loops, selectors, strict=True)
    ]
    if (
        residual_guards[0] is not residual_guards[1]
        or first.continue_condition is not loops[1].continue_condition
        or first.reach_condition is not loops[1].reach_condition
    ):
        return None
    body = tuple(
        replace(event, guard=term_builder.all_of(selector, event.guard))
        for loop, selector in zip(loops, selectors, strict=True)
        for event in loop.body
    )
    return replace(
        first,
        guard=term_builder.all_of(residual_guards[0], term_builder.any_of(*selectors)),
        body=body,
        is_last_iteration_used=first.is_last_iteration_used or second.is_last_iteration_used,
        uniformity_level=max(first.uniformity_level, second.uniformity_level),
    )

"""Which of the kernel's buffers a global pointer is based on."""

from collections import defaultdict
from collections.abc import Iterable

from barcheck.lift.loop_builder import LazyValue
from barcheck.lift.state import GlobalBufferInfo, LiftState
from barcheck.lift.values import iterate_pointers
from barcheck.model.terms import Term
from barcheck.support.errors import InconclusiveError
from barcheck.support.graph import find_reachable

# Buffer ids. None means any buffer.
type Bases = frozenset[int] | None
_UNKNOWN_BUFFER_INFO = GlobalBufferInfo(is_view=True)


def find_bases(state: LiftState, access_ids: Iterable[int]) -> dict[int, Bases]:
    """For each of `access_ids`, the buffers that the access may reach, looking through buffer resources.

    It computes addresses that no proof needs, so the kernel's body must already have been built from `state`.
    """
    buffers = {access_id: _get_buffer_terms(state.global_pointers[access_id]) for access_id in access_ids}
    sources: dict[Term, list[Term]] = defaultdict(list)
    views: dict[int, list[Term]] = {}
    while True:
        try:
            state.resolve_pending()
        except InconclusiveError:
            return dict.fromkeys(buffers)
        view_ids = (buffer_id for buffer_id in state.buffer_views if state.global_buffers[buffer_id].is_view)
        if not (new_view_ids := [buffer_id for buffer_id in view_ids if buffer_id not in views]):
            break
        views |= {buffer_id: _get_buffer_terms(state.buffer_views[buffer_id].base) for buffer_id in new_view_ids}
    for variable, term in state.root.iterate_value_flows():
        sources[variable].append(term)

    def get_sources(term: Term) -> Iterable[Term]:
        if term.op == "ite":
            return term.args[1:]
        if term.op in ("of_thread", "of_first_lane"):
            return term.args[:1]
        return views.get(term.lo, ()) if term.is_constant else sources.get(term, ())

    def resolve_terms(terms: list[Term]) -> Bases:
        roots = [term for term in find_reachable(terms, get_sources) if not get_sources(term)]
        is_known = all(
            term.is_constant and not state.global_buffers.get(term.lo, _UNKNOWN_BUFFER_INFO).is_view for term in roots
        )
        return frozenset(term.lo for term in roots) if roots and is_known else None

    return {access_id: resolve_terms(terms) for access_id, terms in buffers.items()}


def _get_buffer_terms(operand: LazyValue | None) -> list[Term]:
    try:
        return [pointer.buffer for pointer in iterate_pointers(operand())] if operand else []
    except InconclusiveError:
        return []


def may_share_argument(state: LiftState, first: Bases, second: Bases) -> bool:
    """Whether both may be based on one argument, global or binding."""
    if first is None or second is None:
        return True
    return not {state.global_buffers[buffer_id].binding or buffer_id for buffer_id in first}.isdisjoint(
        state.global_buffers[buffer_id].binding or buffer_id for buffer_id in second
    )


def may_alias(state: LiftState, first: Bases, second: Bases) -> bool:
    """Whether a store to `second` may change a byte of `first`."""

    if first is not None and all(state.global_buffers[buffer_id].is_constant for buffer_id in first):
        return False
    if second is not None and all(state.global_buffers[buffer_id].is_private for buffer_id in second):
        return False
    is_unaliased = any(
        all(state.global_buffers[buffer_id].is_unaliased for buffer_id in bases) for bases in (first, second) if bases
    )
    return not is_unaliased or may_share_argument(state, first, second)

"""Decides with NumPy whether two lanes of one store can share a byte. It proves, and never refutes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from barcheck.encode.intra_wave_race import StoreCollisionObligation
from barcheck.model.evaluator import evaluate_term
from barcheck.model.kernel import BUFFER_WIDTH, ByteRange
from barcheck.model.obligations import AccessGroup
from barcheck.model.terms import TRUE, const
from barcheck.solve.finite_domain import FiniteDomainSolver
from barcheck.solve.footprints import FootprintTemplate

type IntArray = NDArray[np.int64]
# Offsets have 32 bits, and a span may pass the end of them.
_WAVE_SHIFT = 34


def has_no_collisions(
    store: StoreCollisionObligation, finite_domain: FiniteDomainSolver, value_ids: Sequence[IntArray] | None = None
) -> bool:
    """With `value_ids`, lanes may share a whole span if they have the same id in that span's array."""
    threads, access = store.encoding.threads, store.access
    spans = tuple(ByteRange(const(0, BUFFER_WIDTH), offset, size, guard) for guard, offset, size in store.layout)
    template = FootprintTemplate(
        AccessGroup((access,), access.queue, TRUE, {}),
        [replace(access, guard=TRUE, byte_ranges=spans)],
        threads,
        finite_domain,
    )
    if template.symbolic_ranges:
        return False
    guards = [template.weaken_guard(span.guard) for span in spans]
    thread_ids = threads.ids.astype(np.int64)
    wave_bases = thread_ids // threads.launch.wave_size << _WAVE_SHIFT
    for atom_values in template.enumerate_atom_values():
        assignment = (
            threads.value_cache | template.build_assignment(atom_values) if atom_values else threads.value_cache
        )
        rows = []
        for index, (span, guard) in enumerate(zip(spans, guards, strict=True)):
            starts = wave_bases + evaluate_term(span.offset, assignment).astype(np.int64)
            ids = (value_ids[index] if value_ids else thread_ids) * len(spans) + index
            is_active = np.broadcast_to(evaluate_term(guard, assignment), ids.shape) != 0
            rows.append(np.stack([starts, starts + span.size, ids])[:, is_active])
        table = np.hstack(rows)
        starts, ends, ids = table[:, np.argsort(table[0], kind="stable")]
        is_repeat = (starts[1:] == starts[:-1]) & (ids[1:] == ids[:-1])
        wraps = (ends & (1 << _WAVE_SHIFT) - 1) > 1 << 32
        if wraps.any() or ((starts[1:] < np.maximum.accumulate(ends)[:-1]) & ~is_repeat).any():
            return False
    return True

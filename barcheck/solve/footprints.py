"""Footprints: the bytes that an access group may cover, for all threads at once, as a bitmap per wave and effect."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barcheck.analysis.periodicity import PeriodicPattern
from barcheck.model import term_builder
from barcheck.model.evaluator import Values, create_values, evaluate_term
from barcheck.model.kernel import Access, Buffer, Effect
from barcheck.model.obligations import AccessGroup
from barcheck.model.terms import TRUE, SymbolKind, Term, get_symbol_mask
from barcheck.model.uniformity import ThreadPair
from barcheck.solve.finite_domain import FiniteDomainSolver, create_axis_array

type IntArray = NDArray[np.int64]

_MAX_ASSIGNMENT_COUNT = 512
_MAX_BATCH_SIZE = 1 << 23


class SpanShape(NamedTuple):
    """The common part of spans that differ only by a constant offset."""

    effect: Effect
    size: int
    buffer: Term
    base: Term
    guard: Term


class BufferLayout:
    """The buffers, concatenated into one address range."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.sizes = np.array([*(buffer.size for buffer in buffers), 0], np.int64)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.total_size = int(self.sizes.sum())


class FootprintTemplate:
    """How to evaluate `accesses` of `group`: the atoms that they depend on, and the spans that are not enumerable."""

    def __init__(
        self, group: AccessGroup, accesses: Sequence[Access], threads: ThreadPair, finite_domain: FiniteDomainSolver
    ) -> None:
        self._group, self._thread, self._finite_domain = group, threads.first, finite_domain
        self._varying_mask = get_symbol_mask([threads.first, *group.inner_iterations])
        self.patterns: dict[Term, PeriodicPattern] = {}
        self.constant_offsets: dict[SpanShape, list[int]] = {}
        self.symbolic_ranges: list[tuple[Effect, int, Term, Term]] = []
        offsets_by_shape: dict[SpanShape, list[int]] = {}
        for access in accesses:
            for span in access.byte_ranges:
                constant_offset = span.offset.data[1] if span.offset.op == "sum" else 0
                guard = access.guard if span.guard is TRUE else term_builder.all_of(access.guard, span.guard)
                shape = SpanShape(
                    access.effect, span.size, span.buffer, term_builder.add_const(span.offset, -constant_offset), guard
                )
                offsets_by_shape.setdefault(shape, []).append(constant_offset)
        enumerable_shapes = {
            shape for shape in offsets_by_shape if self._try_add_term(shape.buffer) and self._try_add_term(shape.base)
        }
        guards = {guard: self.weaken_guard(guard) for guard in dict.fromkeys(shape.guard for shape in offsets_by_shape)}
        for shape, constant_offsets in offsets_by_shape.items():
            if shape in enumerable_shapes:
                self.constant_offsets.setdefault(shape._replace(guard=guards[shape.guard]), []).extend(constant_offsets)
            else:
                self.symbolic_ranges += [
                    (shape.effect, shape.size, shape.buffer, term_builder.add_const(shape.base, offset))
                    for offset in constant_offsets
                ]
        self.shared_atoms = [atom for atom in self.patterns if atom not in group.inner_iterations]

    def weaken_guard(self, guard: Term) -> Term:
        """Keeps the enumerable conjuncts of `guard`, except those with a new input, which seldom exclude a byte."""

        def is_useful(conjunct: Term) -> bool:
            roles = (SymbolKind.THREAD, SymbolKind.ITERATION)
            return all(
                atom in self.patterns or atom.data.kind in roles for atom in self._finite_domain.get_atoms(conjunct)
            )

        conjuncts = term_builder.get_conjuncts(term_builder.all_of(self._group.context, guard))
        return term_builder.all_of(*[term for term in conjuncts if is_useful(term) and self._try_add_term(term)])

    def _try_add_term(self, term: Term) -> bool:
        if not term.symbol_mask & ~self._thread.symbol_mask:
            return True
        term_patterns = self._finite_domain.find_patterns(term)
        if term_patterns is None or any(atom.args and atom.symbol_mask & self._varying_mask for atom in term_patterns):
            return False
        term_patterns.pop(self._thread, None)
        merged_patterns = self.patterns | {
            atom: pattern | self.patterns.get(atom, pattern) for atom, pattern in term_patterns.items()
        }
        counts = {atom: pattern.count_representatives(atom) for atom, pattern in merged_patterns.items()}
        counts_by_depth: dict[int, int] = {}
        for atom, depth in self._group.inner_iterations.items():
            counts_by_depth[depth] = max(counts_by_depth.get(depth, 1), counts.pop(atom, 1))
        is_small = (
            math.prod(counts_by_depth.values()) * (self._thread.hi + 1) <= _MAX_BATCH_SIZE and len(counts_by_depth) < 24
        )
        if is_small and math.prod(counts.values()) <= _MAX_ASSIGNMENT_COUNT:
            self.patterns = merged_patterns
            return True
        return False

    def enumerate_atom_values(self) -> Iterator[tuple[int, ...]]:
        return product(*(self.patterns[atom].list_representatives(atom) for atom in self.shared_atoms))

    def build_assignment(self, atom_values: Sequence[int]) -> dict[Term, Values]:
        depths = self._group.inner_iterations
        private_values = {
            iteration: create_axis_array(
                self.patterns[iteration].list_representatives(iteration), 1 + depths[iteration]
            )
            for iteration in depths
            if iteration in self.patterns
        }
        return private_values | {
            atom: create_values(value) for atom, value in zip(self.shared_atoms, atom_values, strict=True)
        }


@dataclass(frozen=True)
class SpanBatch:
    """In-bounds spans of one `size`, with the start address and the thread id of each."""

    effect: Effect
    size: int
    addresses: IntArray
    thread_ids: IntArray


class Footprint:
    """The bytes that the accesses of `template` may cover when its shared atoms have `atom_values`."""

    def __init__(
        self, template: FootprintTemplate, atom_values: Sequence[int], threads: ThreadPair, layout: BufferLayout
    ) -> None:
        self._template, self._launch, self._layout = template, threads.launch, layout
        self.is_in_bounds = not template.symbolic_ranges
        self.batches: list[SpanBatch] = []
        assignment = template.build_assignment(atom_values)
        # Terms that depend only on the thread id are cached for the whole kernel.
        assignment = threads.value_cache | assignment if assignment else threads.value_cache
        thread_ids = threads.ids.astype(np.int64)
        for shape, constant_offsets in template.constant_offsets.items():
            arrays = np.broadcast_arrays(thread_ids, *[evaluate_term(term, assignment) for term in shape[2:]])
            active_indices = np.flatnonzero(arrays[3])
            owner_ids, buffers, bases = (array.ravel()[active_indices].astype(np.int64) for array in arrays[:3])
            buffers = np.minimum(buffers, len(layout.sizes) - 1)
            offsets = bases + np.array(constant_offsets)[:, None] & 0xFFFFFFFF
            is_in_bounds = offsets <= layout.sizes[buffers] - shape.size
            self.is_in_bounds &= bool(is_in_bounds.all())
            addresses = (offsets + layout.starts[buffers])[is_in_bounds]
            self.batches.append(
                SpanBatch(shape.effect, shape.size, addresses, np.broadcast_to(owner_ids, offsets.shape)[is_in_bounds])
            )
        if assignment is not threads.value_cache:
            threads.value_cache.update(
                (term, value) for term, value in assignment.items() if threads.is_thread_only(term)
            )

    @cached_property
    def wave_bitmaps(self) -> dict[Effect, list[int]]:
        """For each effect, each wave's bytes as the bits of an integer."""
        launch, layout = self._launch, self._layout
        bitmaps: dict[Effect, list[int]] = {}
        starts: dict[tuple[Effect, int], NDArray[np.bool_]] = {}
        for batch in self.batches:
            if (batch.effect, batch.size) not in starts:
                starts[batch.effect, batch.size] = np.zeros(launch.wave_count * layout.total_size, bool)
            starts[batch.effect, batch.size][
                batch.thread_ids // launch.wave_size * layout.total_size + batch.addresses
            ] = True
        for (effect, size), is_start in starts.items():
            rows = np.packbits(is_start.reshape(launch.wave_count, -1), axis=1, bitorder="little")
            new_bitmaps = [_expand_start_bits(int.from_bytes(row.tobytes(), "little"), size) for row in rows]
            bitmaps[effect] = (
                list(map(or_, new_bitmaps, bitmaps[effect], strict=False)) if effect in bitmaps else new_bitmaps
            )
        for effect, size, buffer, offset in self._template.symbolic_ranges:
            for buffer_index in range(buffer.lo, min(buffer.hi + 1, len(layout.sizes))):
                length = max(min(offset.hi + size, int(layout.sizes[buffer_index])) - offset.lo, 0)
                range_bitmap = length and (1 << length) - 1 << int(layout.starts[buffer_index]) + offset.lo
                bitmaps[effect] = [bitmap | range_bitmap for bitmap in bitmaps.get(effect, [0] * launch.wave_count)]
        return bitmaps

    @cached_property
    def workgroup_bitmaps(self) -> dict[Effect, int]:
        return {effect: reduce(or_, waves) for effect, waves in self.wave_bitmaps.items()}

    def find_overlaps(
        self, other: Footprint, partners: Sequence[int]
    ) -> Iterator[tuple[int, int, Effect, Effect, int]]:
        """Yields each wave and partner wave in `other` that conflict, with their effects and the overlap's bitmap."""
        for (effect, bitmap), (other_effect, other_bitmap) in product(
            self.workgroup_bitmaps.items(), other.workgroup_bitmaps.items()
        ):
            if effect.conflicts_with(other_effect) and bitmap & other_bitmap:
                for wave, wave_bitmap in enumerate(self.wave_bitmaps[effect]):
                    for partner, partner_bitmap in enumerate(other.wave_bitmaps[other_effect]):
                        if partners[wave] >> partner & 1 and (overlap := wave_bitmap & partner_bitmap):
                            yield wave, partner, effect, other_effect, overlap

    def has_disjoint_writes(self) -> bool:
        written_count = sum(batch.size * len(batch.addresses) for batch in self.batches if batch.effect.writes)
        distinct_count = sum(map(int.bit_count, self.wave_bitmaps.get(Effect.WRITE, ())))
        return not self._template.symbolic_ranges and written_count == distinct_count

    def may_conflict_across_lanes(self, other: Footprint, compares_writes: bool) -> bool:
        """Whether a lane may write a byte that another lane of its wave accesses in `other`."""
        if self._template.symbolic_ranges or other._template.symbolic_ranges:
            return True
        min_writer, max_writer = np.full(
            (2, self._launch.wave_count * self._layout.total_size), [[self._launch.thread_count], [-1]], np.int16
        )
        for batch in (batch for batch in self.batches if batch.effect.writes):
            indices, owner_ids = self._expand_to_bytes(batch)
            np.minimum.at(min_writer, indices, owner_ids)
            np.maximum.at(max_writer, indices, owner_ids)
        for batch in (batch for batch in other.batches if compares_writes or not batch.effect.writes):
            indices, owner_ids = self._expand_to_bytes(batch)
            if ((min_writer[indices] < owner_ids) | (max_writer[indices] > owner_ids)).any():
                return True
        return False

    def _expand_to_bytes(self, batch: SpanBatch) -> tuple[IntArray, NDArray[np.int16]]:
        indices = batch.thread_ids // self._launch.wave_size * self._layout.total_size + batch.addresses
        return (indices[:, None] + np.arange(batch.size)).ravel(), np.repeat(
            batch.thread_ids.astype(np.int16), batch.size
        )


def _expand_start_bits(starts: int, size: int) -> int:
    """Returns the bitmap of spans of `size` bytes, given the bitmap `starts` of their first bytes."""
    covered = 1
    while covered < size:
        step = min(covered, size - covered)
        starts |= starts << step
        covered += step
    return starts

"""Rock's views: chains of transform maps over a buffer, and the loop that iterates over them."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from barcheck.ir import text, transform_maps
from barcheck.ir.checked import require_count, zip_equal
from barcheck.ir.transform_maps import TransformMap
from barcheck.lift.context import BlockLifter, OpContext
from barcheck.lift.dialects.affine import apply_map
from barcheck.lift.dialects.rock_operands import find_value_names, match_clauses, resolve_terms
from barcheck.lift.dialects.scf import bind_results, lift_loop_body
from barcheck.lift.loop_builder import LazyValue
from barcheck.lift.regions import lift_counted_loop
from barcheck.lift.registry import OpTraits, register_effect_op, register_pure_op
from barcheck.lift.values import MemRef, Value, View, map_leaves, require_term
from barcheck.model import term_builder
from barcheck.model.terms import Term
from barcheck.support.errors import MalformedIRError

_DOMAIN = re.compile(r"\((_*)\)\s*=\s*\[(_*)\]\s*\((_*)\)")
_STEPS = re.compile(r"\bbounds\s*\[(_*)\]\s*strides\s*\[(_*)\]")


class LoweredCoordinates(NamedTuple):
    """The coordinates after the last map of a chain, and each (coordinate, upper bound) pair to check."""

    coordinates: list[Term]
    bounds_checks: list[tuple[Term, Term]]

    @property
    def is_valid(self) -> Term:
        return term_builder.all_of(*[term_builder.ult(*check) for check in self.bounds_checks])


class _Domain(NamedTuple):
    """One iteration domain of a `transforming_for`."""

    rank: int  # after the last of its maps
    maps: str
    starts: list[str]


def lower_coordinates(
    context: OpContext, maps: Sequence[TransformMap], upper_coordinates: Sequence[Term]
) -> LoweredCoordinates:
    coordinates, bounds_checks = list(upper_coordinates), []
    for transform_map in maps:
        coordinates = apply_map(context, transform_map.affine_map, coordinates)
        bounds_checks += [
            (coordinates[axis], context.state.create_index_constant(transform_map.lower_bounds[axis]))
            for axis in transform_map.bounds_checked_axes
        ]
    return LoweredCoordinates(coordinates, bounds_checks)


def resolve_view(context: OpContext, name: str, maps: tuple[TransformMap, ...] = ()) -> View:
    """The operand `name`, a view or a plain memref, with `maps` applied before its own maps."""
    value = context.block_lifter.get_value(name)
    if isinstance(value, View):
        return View(value.memref, maps + value.maps, context.op.line)
    if isinstance(value, MemRef):
        return View(value, maps, context.op.line)
    raise context.create_inconclusive_error(f"the layout of {name} is not modelled")


def parse_transform_maps(context: OpContext, list_text: str) -> tuple[TransformMap, ...]:
    return transform_maps.parse_transform_maps(context.op.module.expand_aliases(list_text))


@register_pure_op("rock.transform")
def _lift_transform(context: OpContext) -> Value:
    map_text = context.op.get_attribute("transform") or re.split(r"\sby\b", context.op.parts.head, maxsplit=1)[1]
    return resolve_view(
        context,
        context.op.operands[0],
        (transform_maps.parse_transform_map(context.op.module.expand_aliases(map_text)),),
    )


@register_pure_op("rock.extract_multibuffer")
def _lift_extract_multibuffer(context: OpContext) -> Value:
    views = [resolve_view(context, name) for name in context.op.operands[:-1]]
    if len({view.maps for view in views}) != 1:
        raise context.create_inconclusive_error(
            "the buffers of 'rock.extract_multibuffer' are viewed through different maps"
        )
    selected: Value = views[0].memref
    for view_index, view in enumerate(views[1:], 1):
        buffer_index = term_builder.urem(context.get_operand_term(-1), context.state.create_index_constant(len(views)))
        selected = map_leaves(
            partial(term_builder.ite, term_builder.eq(buffer_index, context.state.create_index_constant(view_index))),
            view.memref,
            selected,
        )
    assert isinstance(selected, MemRef)
    return View(selected, views[0].maps, context.op.line) if views[0].maps else selected


def _parse_domains(context: OpContext) -> tuple[list[_Domain], list[int], list[int]]:
    """The domains, bounds and strides of a `transforming_for`."""
    if not context.op.is_generic:
        bounds, strides = map(
            text.parse_static_integers, require_count(match_clauses(context, _STEPS), 1, "list of bounds")[0]
        )
        domain_clauses = match_clauses(context, _DOMAIN)
        return (
            [
                _Domain(len(find_value_names(bound)), maps, find_value_names(starts))
                for bound, maps, starts in domain_clauses
            ],
            bounds,
            strides,
        )
    bounds, strides, lower_starts = (
        text.parse_static_integers(context.op.require_attribute(name)) for name in ("bounds", "strides", "lowerStarts")
    )
    chains = text.split_top_level(text.get_group_contents(context.op.require_attribute("transforms"), 0))
    if len(lower_starts) != len(chains) + 2:
        raise MalformedIRError("its 'lowerStarts' do not fit its domains and their validities")
    domains = [
        _Domain(
            lower_starts[index + 1] - lower_starts[index],
            text.get_group_contents(chain, 0),
            context.op.operands[index * len(bounds) :][: len(bounds)],
        )
        for index, chain in enumerate(chains)
    ]
    return domains, bounds, strides


@register_effect_op("rock.transforming_for", traits=OpTraits.LOOP)
def _lift_transforming_for(context: OpContext) -> None:
    domains, bounds, strides = _parse_domains(context)
    if any(value < 1 for value in (*bounds, *strides)) or len(bounds) != len(strides):
        raise MalformedIRError("it needs a positive bound and stride for each coordinate")
    zero = context.state.create_index_constant(0)

    def lower_domain(maps: str, starts: list[str], offsets: list[LazyValue]) -> LoweredCoordinates:
        pairs = zip_equal(resolve_terms(context, starts), offsets)
        return lower_coordinates(
            context,
            parse_transform_maps(context, maps),
            [term_builder.add(start, require_term(offset())) for start, offset in pairs],
        )

    def create_arguments(offsets: list[LazyValue]) -> list[LazyValue]:
        lowered_domains = [
            context.create_lazy(partial(lower_domain, maps, starts, offsets)) for _, maps, starts in domains
        ]

        def get_coordinate(domain_index: int, axis: int) -> Term:
            return lowered_domains[domain_index]().coordinates[axis]

        def is_valid(domain_index: int) -> Term:
            return lowered_domains[domain_index]().is_valid

        domain_axes = [
            (domain_index, axis) for domain_index, domain in enumerate(domains) for axis in range(domain.rank)
        ]
        getters = [partial(get_coordinate, *domain_axis) for domain_axis in domain_axes] + [
            partial(is_valid, index) for index in range(len(lowered_domains))
        ]
        return [context.create_lazy(getter) for getter in getters]

    def lift_body(
        outer_offsets: list[LazyValue], block_lifter: BlockLifter, values: list[LazyValue]
    ) -> list[LazyValue]:
        """`values` has the offset along the next axis, then the loop-carried values."""
        return lift_nest([*outer_offsets, values[0]], block_lifter, values[1:])

    def lift_nest(offsets: list[LazyValue], block_lifter: BlockLifter, carried: list[LazyValue]) -> list[LazyValue]:
        if len(offsets) == len(bounds):
            return lift_loop_body(context, block_lifter, create_arguments(offsets) + carried)
        bound, stride = bounds[len(offsets)], strides[len(offsets)]
        if bound <= stride:
            return lift_nest([*offsets, lambda: zero], block_lifter, carried)
        loop_bounds = [zero, context.state.create_index_constant(bound), context.state.create_index_constant(stride)]
        return lift_counted_loop(context, block_lifter, lambda: loop_bounds, carried, partial(lift_body, offsets))

    bind_results(
        context,
        lift_nest([], context.block_lifter, context.get_lazy_operands(sum(len(domain.starts) for domain in domains))),
    )

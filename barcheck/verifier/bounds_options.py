"""Resolves the `--assume in-bounds` options against the accesses of a module."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from barcheck.ir.ops import Op
from barcheck.ir.source import SourceLocation
from barcheck.lift.assume import parse_in_bounds
from barcheck.lift.kernels import find_kernels
from barcheck.lift.state import LiftOptions
from barcheck.model.kernel import Access, Kernel, iterate_events
from barcheck.solve.bounds_assumptions import BoundsAssumptions
from barcheck.support.errors import Deadline, InconclusiveError, InputError
from barcheck.verifier.input_files import Settings


def resolve_bounds_assumptions(
    function: Op, kernel: Kernel, settings: Settings, deadline: Deadline
) -> BoundsAssumptions:
    """Raises `InputError` for a location in `settings.assume` at which no kernel of the module accesses LDS."""
    options = tuple(filter(None, map(parse_in_bounds, settings.assume)))
    unsized_buffers = frozenset(index for index, buffer in enumerate(kernel.buffers) if not buffer.is_size_known)
    assumptions = BoundsAssumptions(options, unsized_buffers)
    for option in options:
        access_locations = _iterate_access_locations(function, kernel, settings, deadline)
        if option.line is not None and not any(
            assumptions.is_match(option, access_location) for access_location in access_locations
        ):
            location = f"source line {option.location}" if option.file else f"line {option.line} of the IR"
            raise InputError(f"--assume '{option}': there is no LDS access at {location}")
    return assumptions


def _iterate_access_locations(
    function: Op, kernel: Kernel, settings: Settings, deadline: Deadline
) -> Iterator[SourceLocation]:
    """Yields those of `kernel` first. The module's other kernels are lifted only if the caller iterates further."""

    def iterate_locations(lifted: Kernel) -> Iterator[SourceLocation]:
        for event in iterate_events(lifted.body):
            deadline.raise_if_expired()
            if isinstance(event, Access):
                yield event.location

    yield from iterate_locations(kernel)
    for other_function in find_kernels(function.module):
        if other_function is not function:
            with suppress(InputError, InconclusiveError):
                yield from iterate_locations(replace(settings, assume=()).lift(other_function, LiftOptions(), deadline))

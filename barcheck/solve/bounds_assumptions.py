"""The two assumptions that exclude out-of-bounds executions: `--assume in-bounds`, and a buffer of unknown size."""

from dataclasses import dataclass, field

from barcheck.ir.debug_locations import find_debug_location
from barcheck.ir.source import SourceLocation
from barcheck.lift.assume import InBoundsOption
from barcheck.model.faults import BoundsFaultError
from barcheck.model.kernel import Access
from barcheck.model.terms import to_signed


@dataclass(frozen=True)
class BoundsAssumptions:
    options: tuple[InBoundsOption, ...] = ()
    unsized_buffers: frozenset[int] = frozenset()  # indices of the buffers whose size is not given
    _source_locations: dict[SourceLocation, InBoundsOption | None] = field(default_factory=dict)

    def get_source_location(self, site: SourceLocation) -> InBoundsOption | None:
        """The option that names `site` by its source line, if the IR has debug information for it."""
        if site not in self._source_locations:
            file, _, line = (find_debug_location(site) or "").rpartition(":")
            self._source_locations[site] = InBoundsOption(file, int(line)) if file else None
        return self._source_locations[site]

    def is_match(self, option: InBoundsOption, site: SourceLocation) -> bool:
        """`option.file` may omit leading directories."""
        if option.file is None:
            return option.line in (None, site.line)
        location = self.get_source_location(site)
        return location is not None and location.line == option.line and f"/{location.file}".endswith(f"/{option.file}")

    def is_selected(self, access: Access) -> bool:
        return any(self.is_match(option, access.location) for option in self.options)

    def is_violated_by(self, fault: object) -> bool:
        """Whether the run that ends in `fault` contradicts an assumption, and so is no witness."""
        if not isinstance(fault, BoundsFaultError):
            return False
        is_past_unsized_buffer = fault.buffer in self.unsized_buffers and to_signed(fault.offset, 32) >= 0
        return is_past_unsized_buffer or self.is_selected(fault.access)

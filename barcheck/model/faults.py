"""The error that the interpreter reports for an out-of-bounds access."""

from dataclasses import dataclass

from barcheck.model.kernel import Access, Loop


@dataclass
class BoundsFaultError(Exception):
    access: Access
    wave_id: int
    iterations: tuple[tuple[Loop, int], ...]
    lane_id: int
    buffer: int
    offset: int
    size: int

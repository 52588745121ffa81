"""Rock's transform maps, which map the upper coordinates of a view to the lower coordinates of its source."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from barcheck.ir import text
from barcheck.ir.checked import require, zip_equal
from barcheck.support.errors import MalformedIRError

_LIST = r"\[([^\]]*)\]"
_MAP = re.compile(rf"(affine_map<.*?>)\s*by\s*\[(.*)\]\s*bounds\s*=\s*{_LIST}\s*->\s*{_LIST}\s*", re.S)
_TRANSFORM = re.compile(rf"(\w+)\s*(?:\{{([^}}]*)\}})?\s*{_LIST}\s*at\s*{_LIST}\s*->\s*{_LIST}\s*at\s*{_LIST}")
_UNCHECKED_TRANSFORMS = ("PassThrough", "Slice", "Unmerge", "Merge", "Unfold", "AddDim", "Broadcast", "ConstDim")


class TransformMap(NamedTuple):
    affine_map: str
    upper_bounds: tuple[int, ...]
    lower_bounds: tuple[int, ...]
    bounds_checked_axes: tuple[int, ...]  # the lower coordinates that must be in bounds, or the access is masked off


@lru_cache(maxsize=1024)
def parse_transform_map(map_text: str) -> TransformMap:
    """Parses `#rock.transform_map<...>` or `<...>`. Aliases in `map_text` must be expanded."""
    match = _MAP.fullmatch(text.get_group_contents(map_text, 0).strip())
    if not match:
        raise MalformedIRError("expected a transform map")
    upper, lower = map(text.parse_static_integers, match.group(3, 4))
    checked_axes = [
        axis for transform in text.split_top_level(match[2]) for axis in _iterate_checked_axes(transform, upper, lower)
    ]
    require(all(0 <= axis < len(lower) for axis in checked_axes), "a transform map names an axis that has no bound")
    return TransformMap(match[1], tuple(upper), tuple(lower), tuple(checked_axes))


def parse_transform_maps(list_text: str) -> tuple[TransformMap, ...]:
    return tuple(map(parse_transform_map, text.split_top_level(list_text)))


def _iterate_checked_axes(transform: str, upper_bounds: list[int], lower_bounds: list[int]) -> Iterator[int]:
    match = _TRANSFORM.fullmatch(text.get_group_contents(re.sub(text.STRING, "", transform), 0).strip())
    if not match:
        raise MalformedIRError("expected a transform in a transform map")
    parameters, upper_axes, lower_axes = (
        text.parse_static_integers(list_text or "") for list_text in match.group(2, 4, 6)
    )
    if match[1] == "Pad":
        paddings = zip_equal(lower_axes, parameters[::2], parameters[1::2])
        yield from (axis for axis, left, right in paddings if left or right)
    elif match[1] == "Embed":
        # rocMLIR tests each addend separately, so an out-of-range sum may have no bounds check.
        addends = zip_equal(parameters, upper_axes)
        if any(factor < 0 or factor * upper_bounds[axis] > lower_bounds[lower_axes[0]] for factor, axis in addends):
            yield lower_axes[0]
    elif match[1] not in _UNCHECKED_TRANSFORMS:
        raise MalformedIRError(f"'{match[1]}' is not a known transform in a transform map")

"""Properties of each chip. A generic target has only the properties that hold on every chip that runs it."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches

from barcheck.support.errors import InputError

_TARGET_FEATURE = re.compile(r"(xnack|sramecc)[+-]")  # neither affects LDS or barriers


@dataclass(frozen=True)
class Chip:
    name: str
    generation: int
    wave_sizes: tuple[int, ...]  # the default first
    lds_bytes: int = 64 << 10
    has_split_barriers: bool = False
    has_async_counter: bool = False
    waits_before_barrier: bool = False  # LLVM waits for every counter before `s.barrier`
    has_dpp_row_broadcast: bool = False
    has_dpp_row_share: bool = True  # gfx9 calls it row_newbcast
    has_dpp_row_xmask: bool = True
    may_zero_inactive_dpp_source: bool = False  # even with `bound_ctrl` off
    base_name: str | None = None  # for a generic target or a variant: the oldest chip that runs its code

    @property
    def max_vm_count(self) -> int:
        """A wait with a vmcnt of at least this value is a no-op."""
        return 63

    def decode_waitcnt(self, bits: int) -> tuple[int, int]:
        """The vmcnt and lgkmcnt fields of `s_waitcnt`."""
        if self.generation >= 11:
            return bits >> 10 & 63, bits >> 4 & 63
        return bits & 15 | (bits >> 14 & 3) << 4, bits >> 8 & (15 if self.generation == 9 else 63)


_GFX90A = Chip("gfx90a", 9, (64,), has_dpp_row_broadcast=True, has_dpp_row_xmask=False)
_GFX900 = replace(_GFX90A, waits_before_barrier=True, has_dpp_row_share=False)
_GFX1010 = Chip("gfx1010", 10, (32, 64), may_zero_inactive_dpp_source=True)
_GFX1100 = Chip("gfx1100", 11, (32, 64))
_GFX1200 = Chip("gfx1200", 12, (32, 64), has_split_barriers=True)
_GFX1250 = replace(_GFX1200, wave_sizes=(32,), lds_bytes=320 << 10, has_async_counter=True)
_GFX1310 = replace(_GFX1200, generation=13, lds_bytes=192 << 10, has_async_counter=True)


def _define_family(template: Chip, numbers: str, derived_targets: str = "") -> dict[str, Chip]:
    """Chips that share the properties of `template`. The first of `numbers` is the base of `derived_targets`."""
    names = [f"gfx{number}" for number in numbers.split()]
    chips = [replace(template, name=name) for name in names]
    chips += [replace(template, name=f"gfx{suffix}", base_name=names[0]) for suffix in derived_targets.split()]
    return {chip.name: chip for chip in chips}


CHIPS = {
    **_define_family(_GFX900, "900 902 904 906 908 909 90c", "9-generic"),
    **_define_family(_GFX90A, "90a 940 941"),
    **_define_family(_GFX90A, "942", "9-4-generic"),
    **_define_family(replace(_GFX90A, lds_bytes=160 << 10), "950"),
    **_define_family(_GFX1010, "1010 1011 1012 1013", "10-1-generic"),
    **_define_family(_GFX1010, "1030 1031 1032 1033 1034 1035 1036", "10-3-generic"),
    **_define_family(_GFX1100, "1100 1101 1102 1103 1150 1151 1152 1153 1154", "11-generic"),
    **_define_family(_GFX1100, "1170 1171 1172", "11-7-generic"),
    **_define_family(_GFX1200, "1200 1201", "12-generic"),
    **_define_family(_GFX1250, "1250 1251", "1250-strict 12-5-generic"),
    **_define_family(_GFX1310, "1310", "13-generic"),
}


def get_target(target_id: str, line: int | None = None) -> Chip:
    """The chip of `target_id`: a name with optional features, as in `gfx942:sramecc+:xnack-`."""
    name, *features = target_id.split(":")
    if name not in CHIPS:
        similar = get_close_matches(name.lower(), CHIPS)
        advice = f"similar names are {', '.join(similar)}" if similar else "expected a name such as gfx942"
        raise InputError(f"unknown chip {name!r}; {advice}. barcheck supports gfx900 to gfx1310", line)
    for feature in features:
        if not _TARGET_FEATURE.fullmatch(feature):
            expected = "expected xnack+, xnack-, sramecc+ or sramecc-"
            raise InputError(f"unknown feature {feature!r} in the target id {target_id!r}; {expected}", line)
    return CHIPS[name]

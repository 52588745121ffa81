"""Extracts the chip's name from target ids and triples."""

import re

_CHIP_NAME = re.compile(r"\bgfx\d\w*(?:-\w+)*")
_SUBARCHITECTURE = re.compile(r"amdgpu(\d+)(?:\.(?:(\d)|(\d[\da-f])(s?)))?-")


def find_chip_name(target: str) -> str | None:
    """The name in `gfx942:xnack-`, `hip:gfx1250-strict` or `amdgcn-amd-amdhsa--gfx9-4-generic`."""
    match = _CHIP_NAME.search(target)
    return match[0] if match else None


def parse_triple_chip(triple: str) -> str | None:
    """`amdgpu9.42-...` names gfx942, `amdgpu9.4-...` gfx9-4-generic, and `amdgpu12.50s-...` gfx1250-strict."""
    if not (match := _SUBARCHITECTURE.match(triple)):
        return None
    major, family, model, strict = match.groups()
    if model:
        return f"gfx{major}{model}{'-strict' if strict else ''}"
    return f"gfx{major}-{family}-generic" if family else f"gfx{major}-generic"

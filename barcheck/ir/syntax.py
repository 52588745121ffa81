"""Parses an op's text. `_CUSTOM_SYNTAX` maps each custom form to the attribute names of the generic form."""

import re
from functools import lru_cache

from barcheck.ir import text
from barcheck.ir.checked import CheckedList, require, take_next, zip_equal

_VALUES = re.compile(text.VALUE)
_STRINGS = re.compile(text.STRING)
_BINDER = re.compile(r"(%[\w$.\-]++)\s*=(?!=)")
_BOUND_LIST = re.compile(r"\(([^()]*)\)\s*=(?!=)")
_LOCATION = re.compile(r"\bloc\s*\(")
_LIST = r"\[[^\]]*\]"
_GROUP = r"\([^()]*\)"
_MAP = r"#[A-Za-z_][\w$.\-]*|affine_(?:map|set)<(?:->|>=|<=|[^<>])*+>"
_ORDERING = r"\b(?P<ordering>unordered|monotonic|acquire|release|acq_rel|seq_cst)\b"
_SCOPE = rf"syncscope\s*\(\s*(?P<syncscope>{text.STRING})"
_UPPER_BOUND = r"upper_bound\s+(?P<upper_bound>\d+)"
_NUMBER = r"(?<![%\w#$.\-])-?\d+"

# Op names, then patterns whose named groups become attributes. A name that ends in `*` is a prefix.
_CUSTOM_SYNTAX: dict[str, tuple[str, ...]] = {
    "arith.cmpi arith.cmpf llvm.icmp llvm.fcmp": (
        r'^\s*(?:samesign\s+)?"?(?P<predicate>\w+)',
        r"^\s*samesign\b(?P<samesign>)",
    ),
    "index.cmp": (r"^\s*(?P<pred>\w+)",),
    "arith.constant index.constant index.bool.constant": (r"^\s*(?:\{[^}]*\})?(?P<value>.*)",),
    "llvm.mlir.constant": (r"^\s*\((?P<value>.*)\)",),
    "arith.* llvm.add llvm.sub llvm.mul llvm.shl llvm.trunc": (r"overflow\s*<(?P<overflowFlags>[^>]*)>",),
    "arith.* llvm.udiv llvm.sdiv llvm.lshr llvm.ashr": (r"\bexact\b(?P<isExact>)",),
    "llvm.or": (r"\bdisjoint\b(?P<isDisjoint>)",),
    "arith.* llvm.zext": (r"\bnneg\b(?P<nonNeg>)",),
    "affine.apply affine.min affine.max": (rf"(?P<map>{_MAP})",),
    "affine.if": (rf"(?P<condition>{_MAP})",),
    "affine.load affine.store affine.vector_load affine.vector_store": (rf"(?P<map>{_LIST})",),
    "affine.for": (
        r"=\s*(?:max\b)?(?P<lowerBound>.*?)\bto\s(?:\s*min\b)?(?P<upperBound>.*?)(?=\sstep\b|\siter_args\b|\{|$)",
        r"\sstep\s+(?P<step>\d+)",
    ),
    "affine.parallel": (
        r"=\s*(?P<lowerBoundsMap>\(.*?\))\s*to\s*(?P<upperBoundsMap>\(.*?\))\s*(?=step|reduce|\{|$)",
        rf"step\s*(?P<steps>{_GROUP})",
    ),
    "affine.delinearize_index affine.linearize_index": (rf"(?:into|by)\s*(?P<static_basis>{_GROUP})",),
    "scf.for": (r"^\s*unsigned\b(?P<unsignedCmp>)",),
    "scf.forall": (
        rf"\bin\s*(?P<staticUpperBound>{_GROUP})",
        rf"=\s*(?P<staticLowerBound>{_GROUP})\s*to\s*(?P<staticUpperBound>{_GROUP})\s*step\s*(?P<staticStep>{_GROUP})",
    ),
    "memref.subview": (rf"(?P<static_offsets>{_LIST})\s*(?P<static_sizes>{_LIST})\s*(?P<static_strides>{_LIST})",),
    "memref.reinterpret_cast": (
        rf"offset\s*:\s*(?P<static_offsets>{_LIST})\s*,\s*sizes\s*:\s*(?P<static_sizes>{_LIST})"
        rf"\s*,\s*strides\s*:\s*(?P<static_strides>{_LIST})",
    ),
    "memref.expand_shape memref.collapse_shape": (
        rf"(?P<reassociation>\[(?:\s*{_LIST}\s*,?)*\s*\])",
        rf"output_shape\s*(?P<static_output_shape>{_LIST})",
    ),
    "memref.transpose": (rf"(?P<permutation>{_GROUP}\s*->\s*{_GROUP})",),
    "memref.get_global": (rf"(?P<name>{text.SYMBOL})",),
    "memref.global llvm.mlir.global": (r"^[^@]*\bconstant\b(?P<constant>)",),
    "memref.global": (r"=\s*(?P<initial_value>dense)",),
    "llvm.mlir.global": (rf"^[^@]*{text.SYMBOL}\s*\(\s*(?P<value>[^\s)])",),
    "llvm.mlir.addressof": (rf"(?P<global_name>{text.SYMBOL})",),
    "vector.extract vector.insert": (rf"(?P<static_position>{_LIST})",),
    "vector.extract_strided_slice vector.insert_strided_slice": (
        rf"offsets\s*=\s*(?P<offsets>{_LIST})",
        rf"sizes\s*=\s*(?P<sizes>{_LIST})",
    ),
    "vector.shuffle llvm.shufflevector": (rf"(?P<mask>{_LIST})",),
    "vector.transpose": (rf"(?P<permutation>{_LIST})",),
    "vector.constant_mask": (rf"(?P<mask_dim_sizes>{_LIST})",),
    "vector.reduction": (r"(?P<kind><\s*\w+\s*>)",),
    "vector.transfer_read vector.transfer_write": (
        rf"in_bounds\s*=\s*(?P<in_bounds>{_LIST})",
        rf"permutation_map\s*=\s*(?P<permutation_map>{_MAP})",
    ),
    "llvm.extractvalue llvm.insertvalue": (rf"(?P<position>{_LIST})",),
    "llvm.getelementptr": (rf"(?P<rawConstantIndices>{_LIST})",),
    "llvm.fence llvm.load llvm.store llvm.atomicrmw llvm.cmpxchg": (_SCOPE, _ORDERING),
    "llvm.load": (r"\binvariant\b(?P<invariant>)",),
    "llvm.call func.call tt.call": (rf"^[^%(]*?(?P<callee>{text.SYMBOL})",),
    "llvm.call_intrinsic": (rf"(?P<intrin>{text.STRING})",),
    "llvm.inline_asm": (rf"(?P<asm_string>{text.STRING})\s*,\s*(?P<constraints>{text.STRING})",),
    "gpu.thread_id gpu.block_id gpu.block_dim gpu.grid_dim gpu.global_id": (r"^\s*(?P<dimension>[xyz])", _UPPER_BOUND),
    "gpu.barrier": (
        rf"memfence\s*(?P<address_spaces>{_LIST})",
        r"\bscope\s*(?P<scope>[#\w.]*<[^>]*>)",
    ),
    "gpu.subgroup_reduce": (r"\bcluster\s*\(\s*size\s*=\s*(?P<cluster_size>\d+)",),
    "gpu.shuffle": (r"^\s*(?P<mode>\w+)",),
    "gpu.launch_func": (
        rf"(?P<kernel>{text.SYMBOL}(?:::{text.SYMBOL})*)",
        r"blocks\s+in\s*(?P<blocks>\([^)]*\))",
        r"threads\s+in\s*(?P<threads>\([^)]*\))",
        rf"dynamic_shared_memory_size\s+(?P<dynamicSharedMemorySize>{text.VALUE})",
    ),
    "hal.interface.workgroup.*": (r"\[\s*(?P<dimension>\d)\s*\]", _UPPER_BOUND),
    "hal.interface.constant.load": (r"ordinal\s*\(\s*(?P<ordinal>\d+)",),
    "hal.interface.binding.subspan": (
        r"\bbinding\s*\(\s*(?P<binding>\d+)",
        r"\bflags\s*\((?P<descriptor_flags>[^)]*)",
    ),
    "amdgpu.gather_to_lds": (r"^\s*async\b(?P<async>)",),
    "amdgpu.make_dma_descriptor": (
        rf"globalSize\s*(?P<global_static_sizes>{_LIST})\s*globalStride\s*(?P<global_static_strides>{_LIST})"
        rf"\s*sharedSize\s*(?P<shared_static_sizes>{_LIST})",
    ),
    "amdgpu.memory_counter_wait": tuple(
        rf"\b{counter}\s*\(\s*(?P<{counter}>-?\d+)" for counter in ("load", "store", "ds", "tensor")
    ),
    "rocdl.workgroup.* rocdl.grid.*": (r"\brange\s*(?P<range><[^>]*>)",),
    "rocdl.s.barrier.signal rocdl.s.barrier.wait": (rf"(?P<id>{_NUMBER})",),
    "rocdl.s.waitcnt": (r"^\s*(?P<bitfield>-?\w+)",),
    "rocdl.s.wait.* rocdl.wait.asyncmark": (r"^\s*(?P<count>-?\w+)",),
    "rocdl.asyncmark rocdl.wait.asyncmark": (r"stages\s*=\s*(?P<stages>[^{}]+)",),
    "rocdl.load.* rocdl.global.load.lds rocdl.global.load.async.lds": (
        rf"(?P<size>{_NUMBER})\s*,\s*(?P<offset>{_NUMBER})",
    ),
    "rocdl.global.load.async.to.lds.* rocdl.global.store.async.from.lds.*": (rf"(?P<offset>{_NUMBER})",),
}

# The custom form of these writes the inserted value before its container.
_SWAPPED_OPERAND_OPS = frozenset({"llvm.insertvalue", "llvm.insertelement"})
# These bind their region's arguments as `%name = %value`, or as one parenthesized list.
_ASSIGNMENT_BINDER_OPS = frozenset({"scf.for", "scf.while", "affine.for", "rock.transforming_for"})
_LIST_BINDER_OPS = frozenset({"scf.forall", "scf.parallel", "affine.parallel"})


@lru_cache(maxsize=1024)
def _compile_patterns(name: str) -> list[re.Pattern[str]]:
    return [
        re.compile(pattern, re.S)
        for names, patterns in _CUSTOM_SYNTAX.items()
        if any(name == key or (key[-1] == "*" and name.startswith(key[:-1])) for key in names.split())
        for pattern in patterns
    ]


class OpParts:
    """The operands, attributes and type signature of one op."""

    __slots__ = ("_attributes", "body", "bound_names", "generic", "head", "name", "operands", "signature")

    def __init__(self, name: str, body: str, generic: bool) -> None:
        self.name, self.generic = name, generic
        self.body = body = strip_locations(body)
        self.head, self.signature = _split_signature(body)
        self.bound_names: list[str] = []
        self._attributes: dict[str, str] | None = None
        if generic:
            require(")" in body, "it has no operand list")
            self.operands: list[str] = CheckedList(_VALUES.findall(body, 0, body.index(")")))
            return
        if '"' in body:
            body = _STRINGS.sub("", body)
        if name in _LIST_BINDER_OPS:
            binder_list, _, body = body.partition(")")
            self.bound_names = _VALUES.findall(binder_list)
        if name == "rock.transforming_for":
            self.bound_names = _VALUES.findall(" ".join(_BOUND_LIST.findall(body)))
            body = _BOUND_LIST.sub("", body)
        if name in _ASSIGNMENT_BINDER_OPS or name in _LIST_BINDER_OPS:
            self.bound_names += _BINDER.findall(body)
            body = _BINDER.sub("", body)
        self.operands = CheckedList(_VALUES.findall(body))
        if name in _SWAPPED_OPERAND_OPS:
            self.operands[:2] = self.operands[1::-1]

    @property
    def attributes(self) -> dict[str, str]:
        if self._attributes is None:
            self._attributes = self._parse_attributes()
        return self._attributes

    def _parse_attributes(self) -> dict[str, str]:
        attributes: dict[str, str] = {}
        body = self.body
        if "{" in body:
            for start, end in text.iterate_groups(body):
                if body[start] == "{":
                    attributes |= text.parse_dictionary(body[start + 1 : end - 1])
                elif body.startswith("<{", start):
                    attributes |= text.parse_dictionary(body[start + 2 : end - 2])
        if not self.generic:
            patterns = _compile_patterns(self.name)
            # Mask SSA names, or `%to` and `%is.exact` would match keywords.
            masked_body = _VALUES.sub(lambda name: "%".ljust(len(name[0]), "_"), body) if patterns else body
            for pattern in patterns:
                if match := pattern.search(masked_body):
                    attributes |= {key: body[match.start(key) : match.end(key)].strip() for key in pattern.groupindex}
        return attributes

    def parse_successors(self) -> list[tuple[str, list[str]]]:
        """Each successor's label and the values passed to it."""
        if not self.generic:
            return [
                (match[1], _VALUES.findall(text.get_group_contents(self.body, match.end() - 1)) if match[2] else [])
                for match in re.finditer(r"(\^[\w$.\-]+)\s*(\()?", self.body)
            ]
        labels = re.findall(r"\^[\w$.\-]+", self.head)
        if self.name.endswith(".br"):
            return [(label, self.operands) for label in labels]
        sizes = text.parse_static_integers(self.attributes.get("operandSegmentSizes", ""))
        non_successor_count, counts = sizes[0], sizes[1:]
        if "case_operand_segments" in self.attributes:
            counts[1:] = text.parse_static_integers(self.attributes["case_operand_segments"])
        successor_operands = iter(self.operands[non_successor_count:])
        return [
            (label, [take_next(successor_operands) for _ in range(count)]) for label, count in zip_equal(labels, counts)
        ]

    def parse_case_values(self) -> list[int]:
        """The case values of a switch, in the order of its successors or regions."""
        if self.generic:
            values = text.parse_static_integers(self.attributes.get("case_values") or self.attributes.get("cases", ""))
            splat_match = re.search(r"vector<(\d+)x", self.attributes.get("case_values", ""))
            return values * int(splat_match[1]) if splat_match and len(values) == 1 else values
        return [
            int(case_value or branch_value)
            for case_value, branch_value in re.findall(r"\bcase\s+(-?\d+)|[\s\[,](-?\d+)\s*:\s*\^", self.body)
        ]


def strip_locations(body: str) -> str:
    if "loc" not in body:
        return body
    pieces, consumed = [], 0
    for match in re.finditer(rf"{text.STRING}|(?<![%@#\w.$]){_LOCATION.pattern}", body):
        if match[0][0] != '"' and match.start() >= consumed:
            pieces.append(body[consumed : match.start()])
            consumed = next(text.iterate_groups(body, match.end() - 1))[1]
    return "".join(pieces) + body[consumed:]


def _split_signature(body: str) -> tuple[str, str]:
    head, colon, tail = body.rpartition(" : ")
    if (
        colon
        and "{" not in tail
        and "}" not in tail
        and tail.count("<") + tail.count("->") == tail.count(">")
        and text.is_balanced(tail)
    ):
        return head, tail.strip()
    masked = text.mask_groups(body)
    colon_offset = masked.rfind(":")
    if colon_offset < 0:  # as in `rocdl.exp2 %x f32 -> f32`
        return body, body[masked.rfind("->") + 2 :] if "->" in masked else ""
    end = masked.find("{", colon_offset)
    return body[:colon_offset], body[colon_offset + 1 : end if end > 0 else None].strip()


@lru_cache(maxsize=4096)
def parse_signature(signature_text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The types before and after the `->`, `to` or `into` in `signature_text`."""
    sides = text.split_top_level(signature_text, r"->|\b(?:to|into|from)\b")
    type_lists = [tuple(map(_strip_attributes, text.split_top_level(_strip_parentheses(side)))) for side in sides]
    if re.search(r"\bfrom\b", signature_text):
        type_lists.reverse()
    return (type_lists[0] if type_lists else ()), (type_lists[-1] if len(type_lists) > 1 else ())


def _strip_attributes(type_text: str) -> str:
    """A call may attach attributes to each operand and result type, as in `i64 {llvm.noundef}`."""
    return type_text[: text.mask_groups(type_text).rindex("{")].rstrip() if type_text.endswith("}") else type_text


def _strip_parentheses(types: str) -> str:
    return types[1:-1] if types.startswith("(") and types.endswith(")") else types


def parse_keyword(attribute_text: str) -> str:
    """The keyword in `x`, `"x"`, `<x>`, `#gpu<dim x>` or `#gpu.dim<x>`."""
    return str(CheckedList(re.findall(r"\w+", attribute_text))[-1])

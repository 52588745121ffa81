"""The handler and the traits of each op, and the traits of the op families that have no handler."""

import re
from collections.abc import Callable
from enum import IntFlag, auto
from functools import lru_cache
from typing import TYPE_CHECKING

from barcheck.lift.values import Value

if TYPE_CHECKING:
    from barcheck.lift.context import OpContext

type PureHandler = Callable[[OpContext], Value | list[Value]]
type EffectHandler = Callable[[OpContext], None]

PURE_HANDLERS: dict[str, PureHandler] = {}
EFFECT_HANDLERS: dict[str, EffectHandler] = {}


class OpTraits(IntFlag):
    NONE = 0
    PURE = auto()  # has no side effects; without a handler, its result is arbitrary
    LANE_WISE = auto()  # the result is a function of the lane's operands
    WAVE_WISE = auto()  # the result is a function of the lane id and of the operands of the wave's lanes
    CROSS_LANE = auto()  # the result may depend on the active lanes, unless the op is a LAUNCH_QUERY
    LAUNCH_QUERY = auto()  # reads an id or a size
    HAS_IDENTITY = auto()  # two ops with equal operands give different values
    CONSTANT = auto()
    NO_INSTRUCTION = auto()  # lowers to no instruction, or to none worth overlapping
    COMPOSITE = auto()  # lowers to an unknown number of instructions
    DEVICE_ONLY = auto()
    SYMBOL = auto()  # defines a function or a global
    FUNCTION = auto()
    CALL = auto()
    TERMINATOR = auto()
    BRANCH = auto()
    YIELD = auto()
    STRUCTURED = auto()  # structured control flow: its regions may hold barriers
    LOOP = auto()
    SYNCHRONIZATION = auto()  # affects only order or scheduling, so `compare` lets two kernels differ in it
    BARRIER = auto()  # a whole barrier or its signal
    SCHEDULING_HINT = auto()
    MATRIX = auto()
    MEMORY_ACCESS = auto()
    LOAD = auto()  # into registers, from the address space of its operand
    GLOBAL_LOAD = auto()  # into registers, always from global memory
    STORE = auto()  # or an atomic


_REGISTERED_TRAITS: dict[str, OpTraits] = {}
_IMPLYING_TRAITS = {
    OpTraits.PURE: OpTraits.LANE_WISE | OpTraits.WAVE_WISE,
    OpTraits.NO_INSTRUCTION: OpTraits.CONSTANT,
    OpTraits.SYMBOL: OpTraits.FUNCTION,
    OpTraits.TERMINATOR: OpTraits.BRANCH | OpTraits.YIELD,
    OpTraits.STRUCTURED: OpTraits.LOOP,
    OpTraits.SYNCHRONIZATION: OpTraits.BARRIER | OpTraits.SCHEDULING_HINT,
    OpTraits.MEMORY_ACCESS: OpTraits.LOAD | OpTraits.GLOBAL_LOAD | OpTraits.STORE,
}
# Each family is (traits, common prefix, names). A name that ends in `*` is a prefix, and `rocdl.mfma` also
# covers `rocdl.mfma.f32.32x32x8f16`. The common prefix `*` is any dialect, and its names match exactly.
_FAMILIES = (
    (OpTraits.LANE_WISE, "", "arith math index complex"),
    (OpTraits.LANE_WISE, "llvm.", "fadd fsub fmul fdiv frem fneg fcmp fpext fptrunc fptosi fptoui sitofp uitofp"),
    (
        OpTraits.LANE_WISE,
        "llvm.intr.",
        "exp exp2 exp10 log log2 log10 sqrt sin cos tan tanh pow powi fabs fma fmuladd floor ceil trunc rint nearbyint "
        "round roundeven copysign maxnum minnum maximum minimum ldexp frexp is.fpclass scmp ucmp vector.reduce "
        "sadd.sat uadd.sat ssub.sat usub.sat sshl.sat ushl.sat sadd.with uadd.with ssub.with usub.with smul.with "
        "umul.with",
    ),
    (
        OpTraits.LANE_WISE,
        "rocdl.",
        "cvt exp exp2 log rcp rsq sqrt sin cos tanh fmed3 med3 fract frexp ldexp perm sbfe ubfe mul.i24 mul.u24 "
        "alignbyte class div fdot2 sdot2 sdot4 sdot8 udot2 udot4 udot8 sudot4 sudot8",
    ),
    (OpTraits.WAVE_WISE | OpTraits.MATRIX, "rocdl.", "mfma smfmac wmma swmmac"),
    (OpTraits.WAVE_WISE | OpTraits.MATRIX, "amdgpu.", "mfma scaled_mfma sparse_mfma wmma scaled_wmma sparse_wmma"),
    (OpTraits.WAVE_WISE, "amdgpu.", "dpp"),
    (OpTraits.PURE, "", "vector tensor iree_codegen.inner_tiled iree_gpu.multi_mma gpu.rotate"),
    (OpTraits.PURE, "amdgpu.", "dot swizzle_bitmode permlane* ext_* scaled_ext_* packed_*"),
    (OpTraits.PURE, "rocdl.", "update.dpp mov.dpp mov.dpp8 permlane* ds.permute ds_permute writelane"),
    (OpTraits.PURE, "gpu.subgroup_mma_", "compute constant_matrix elementwise extract_thread_* insert_thread_*"),
    (OpTraits.PURE, "rock.", "extract_slice insert_slice"),
    (OpTraits.NO_INSTRUCTION, "*", "cast bitcast index_cast index_castui type_cast"),
    (OpTraits.CROSS_LANE, "", "rocdl amdgpu gpu"),
    (OpTraits.COMPOSITE, "rock.", "threadwise_* blockwise_*"),
    (OpTraits.DEVICE_ONLY, "", "amdgpu rocdl rock hal.interface"),
    (OpTraits.DEVICE_ONLY, "gpu.", "barrier thread_id lane_id subgroup_id block_id global_id dynamic_shared_memory"),
    (OpTraits.SYMBOL, "*", "global mlir.global mlir.ifunc"),
    (OpTraits.FUNCTION, "*", "func"),
    (OpTraits.CALL, "*", "call call_indirect"),
    (OpTraits.BRANCH, "*", "br cond_br switch"),
    (OpTraits.YIELD, "*", "yield"),
    (OpTraits.TERMINATOR, "*", "return unreachable alloca_scope.return"),
    (OpTraits.TERMINATOR, "scf.", "condition reduce forall.in_parallel"),
)

_TYPE_SUFFIX = re.compile(r"\.(v\d+)?(i\d+|b?f\d+|p\d+)$")


def register_pure_op(*names: str, traits: OpTraits = OpTraits.NONE) -> Callable[[PureHandler], PureHandler]:
    """Registers the handler of ops without side effects. It runs only when a result is needed."""

    def register_handler(handler: PureHandler) -> PureHandler:
        PURE_HANDLERS.update(dict.fromkeys(names, handler))
        _REGISTERED_TRAITS.update(dict.fromkeys(names, traits))
        return handler

    return register_handler


def register_effect_op(*names: str, traits: OpTraits = OpTraits.NONE) -> Callable[[EffectHandler], EffectHandler]:
    """Registers the handler of ops that may access memory, synchronise or have regions. It runs in program order."""

    def register_handler(handler: EffectHandler) -> EffectHandler:
        EFFECT_HANDLERS.update(dict.fromkeys(names, handler))
        _REGISTERED_TRAITS.update(dict.fromkeys(names, traits))
        return handler

    return register_handler


def register_ignored_op(*names: str, traits: OpTraits = OpTraits.NONE) -> None:
    """Registers ops that have no effect in the model."""
    register_effect_op(*names, traits=traits)(lambda context: None)


_FAMILY_PREFIXES = [
    (traits, prefix, tuple(name[:-1] if name[-1] == "*" else f"{name}." for name in names.split()))
    for traits, prefix, names in _FAMILIES
]


@lru_cache(maxsize=1024)
def get_declared_traits(name: str) -> OpTraits:
    """The traits that the registration and the families of `name` declare or imply."""
    traits = _REGISTERED_TRAITS.get(name, OpTraits.NONE)
    for family_traits, prefix, suffixes in _FAMILY_PREFIXES:
        if prefix == "*":
            is_member = f"{name.partition('.')[2]}." in suffixes
        else:
            is_member = name.startswith(prefix) and f"{name}.".startswith(suffixes, len(prefix))
        if is_member:
            traits |= family_traits
    return OpTraits(traits | sum(implied for implied, implying in _IMPLYING_TRAITS.items() if traits & implying))


@lru_cache(maxsize=8192)
def has_trait(name: str, trait: OpTraits) -> bool:
    """Whether the op `name` has `trait`. The kind of its handler, if it has one, decides PURE."""
    if trait is OpTraits.PURE and (name in PURE_HANDLERS or name in EFFECT_HANDLERS):
        return name in PURE_HANDLERS
    return trait in get_declared_traits(name)


@lru_cache(maxsize=1024)
def get_intrinsic_op_name(intrinsic: str) -> str:
    """The op that is equivalent to the LLVM `intrinsic`, so that both share one handler."""
    name = re.sub(r"^llvm\.(amdgcn\.)?", lambda match: "rocdl." if match[1] else "llvm.intr.", intrinsic)
    while name not in PURE_HANDLERS and name not in EFFECT_HANDLERS and _TYPE_SUFFIX.search(name):
        name = _TYPE_SUFFIX.sub("", name)
    return name

"""Lifts one kernel: its parameters, its body, and the assumptions on its inputs."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import count

from barcheck.ir import text, types
from barcheck.ir.checked import zip_equal
from barcheck.ir.ops import Op
from barcheck.lift import ids, stages
from barcheck.lift.assume import NOALIAS, add_user_assumptions
from barcheck.lift.context import BlockLifter, OpContext, Scope, attribute_errors_to
from barcheck.lift.dialects.func import parse_parameter_names, parse_parameters
from barcheck.lift.dialects.memref import compute_byte_size, get_allocation_space
from barcheck.lift.global_memory import resolve_global_memory
from barcheck.lift.kernels import find_reachable_functions
from barcheck.lift.kinds import get_canonical_name
from barcheck.lift.launch import LaunchFlags, LaunchResolver
from barcheck.lift.regions import lift_blocks
from barcheck.lift.state import GlobalBufferInfo, LiftOptions, LiftState
from barcheck.lift.values import Pointer, Value
from barcheck.model import term_builder
from barcheck.model.aliasing import mark_thread_zero_accesses
from barcheck.model.kernel import AssumptionKind, Kernel
from barcheck.model.terms import TRUE, SymbolKind, Term, const
from barcheck.support.errors import Deadline, InconclusiveError


def lift_kernel(
    function: Op, flags: LaunchFlags, assumptions: Sequence[str], options: LiftOptions, deadline: Deadline
) -> Kernel:
    if function.name == "gpu.launch":
        raise InconclusiveError(
            "the body of a 'gpu.launch' is not modelled", function.line, "run --gpu-kernel-outlining first"
        )
    with attribute_errors_to(function):
        stages.require_bufferization(function)
        resolver = LaunchResolver(function)
        state = LiftState(function, resolver.resolve_launch(flags), options, deadline)
        stages.require_distribution(function, state.launch.thread_count)
        state.grid_size = resolver.resolve_grid_size()
        state.dynamic_lds_sizes = resolver.resolve_dynamic_lds_sizes(flags.lds_size, state.launch.workgroup_size)
        allocations = _find_ops(function, ("llvm.alloca", "memref.alloca", "memref.alloc"), ("alloc",))
        spaces = set(map(get_allocation_space, allocations))
        state.has_private_memory = bool(spaces - {types.LDS})
        state.has_heap_memory = bool(spaces - {types.LDS, types.PRIVATE})
        state.may_trap = bool(_find_ops(function, ("cf.assert", "llvm.intr.trap"), ("assert", "trap")))
        state.assumes_noalias = NOALIAS in assumptions
        block_lifter = BlockLifter(state, Scope(None), state.root, lambda: TRUE)
        names = _bind_parameters(OpContext(block_lifter, function, function.regions[0][0]))
        lift_blocks(block_lifter, function, function.regions[0])
        state.resolve_pending()
    add_user_assumptions(state, assumptions, names)
    for axis in ids.AXES:
        workgroup_id, workgroup_count = (
            state.inputs.get(f"workgroup_{quantity}_{axis}") for quantity in ("id", "count")
        )
        if workgroup_id and workgroup_count:
            state.add_precondition(
                term_builder.ult(workgroup_id, workgroup_count), f"workgroup_id_{axis} < workgroup_count_{axis}", None
            )
    inputs = sorted((term for term in state.inputs.values() if not term.is_constant), key=_get_input_sort_key)
    kernel = Kernel(
        function.symbol or "",
        function.location,
        state.launch,
        state.thread,
        tuple(state.buffers),
        state.root.build_body(),
        tuple(inputs),
        tuple(state.preconditions),
        tuple(state.assumptions),
        {term.data.name: f"%{name}" for name, term in names.items()},
    )
    with attribute_errors_to(function):
        return mark_thread_zero_accesses(resolve_global_memory(kernel, state))


def _find_ops(kernel: Op, names: tuple[str, ...], keywords: tuple[str, ...]) -> list[Op]:
    """The ops of `kernel` and its callees with one of `names`. Text with none of `keywords` is not searched."""
    has_keyword = any(keyword in kernel.module.source.text for keyword in keywords)
    functions = find_reachable_functions(kernel) if has_keyword else []
    return [op for function in functions for op in function.iterate_descendants() if get_canonical_name(op) in names]


def _get_input_sort_key(term: Term) -> tuple[bool, int]:
    return term.data.kind is SymbolKind.WORKGROUP, term.id


def _bind_parameters(context: OpContext) -> dict[str, Term]:
    """Binds the kernel's parameters, and returns the integer ones by their source names."""
    function = context.op
    declared, names = parse_parameters(function), parse_parameter_names(function)
    argument_attributes = text.split_top_level((function.get_attribute("arg_attrs") or "[]")[1:-1])
    attribution_count = len(declared) - _count_passed_parameters(function, len(declared))
    by_name = {}
    for index, (name, declaration) in enumerate(zip_equal(names, declared)):
        type_text = declaration.partition(":")[2]
        end = re.search(r"\{|\bloc\(|$", text.mask_groups(type_text))
        assert end
        value_type = function.parse_type(type_text[: end.start()])
        attributes = function.module.expand_aliases(
            argument_attributes[index] if index < len(argument_attributes) else type_text[end.start() :]
        )
        attributes += " llvm.noalias" * context.state.assumes_noalias
        is_passed = index < len(declared) - attribution_count
        context.state.has_private_memory |= getattr(value_type, "space", None) == types.PRIVATE
        value = context.create_lazy(
            partial(_create_parameter_value, context, index, name, value_type, attributes, is_passed)
        )
        context.block_lifter.bind_values([name], [value])
        if isinstance(value_type, types.ScalarType) and not value_type.is_float and value_type.width <= 64:
            term = value()
            if isinstance(term, Term) and not re.fullmatch(r"%arg\d+", name):
                by_name[name[1:]] = term
    return by_name


def _count_passed_parameters(function: Op, declared_count: int) -> int:
    """A `gpu.func` declares its workgroup and private attributions after the passed parameters."""
    if function.name != "gpu.func":
        return declared_count
    signature = function.get_attribute("function_type") or function.parts.body
    return len(text.split_top_level(text.get_group_contents(signature, text.mask_groups(signature).find("("))))


def _create_parameter_value(
    context: OpContext, index: int, name: str, value_type: types.Type, attributes: str, is_passed: bool
) -> Value:
    state, label = context.state, f"arg{index}"

    def create_base_pointer(space: int, size: int | None) -> Pointer:
        if not is_passed and space not in (types.LDS, types.PRIVATE):
            raise context.create_inconclusive_error(
                f"the type of {name} does not say that it is workgroup or private memory", ""
            )
        if space != types.LDS:
            is_unaliased = "llvm.noalias" in attributes
            memory = GlobalBufferInfo(is_unaliased and "llvm.readonly" in attributes, is_unaliased)
            return state.get_global_buffer(label, space, memory)
        if is_passed:
            state.add_assumption(
                AssumptionKind.LAUNCH, "LDS buffers that are passed as arguments do not overlap", context.op.line
            )
        return state.get_lds_buffer(label, name, size, context.op.line)

    def create_dynamic(part: str) -> Term:
        width = state.launch.index_width
        return state.get_input(f"{label}_{part}", SymbolKind.ARGUMENT, width, 0, (1 << width - 1) - 1)

    match value_type:
        case types.PointerType():
            return create_base_pointer(value_type.space, None)
        case types.MemRefType():
            return context.create_memref(
                value_type,
                create_base_pointer(
                    value_type.space, compute_byte_size(context, value_type) if value_type.space == types.LDS else None
                ),
                create_dynamic,
            )
        case types.ScalarType():
            value = state.get_input(label, SymbolKind.ARGUMENT, context.get_bit_width(value_type))
            _require_range(context, label, value, attributes)
            return value
    field_indices = count()
    return context.build_value(
        value_type, lambda width: state.get_input(f"{label}_{next(field_indices)}", SymbolKind.ARGUMENT, width)
    )


def _require_range(context: OpContext, label: str, value: Term, attributes: str) -> None:
    width = value.width
    if match := re.search(r"constant_range<\s*\w+,\s*(-?\d+),\s*(-?\d+)", attributes):
        lo, hi = int(match[1]), int(match[2])
        in_range = term_builder.ult(term_builder.add_const(value, -lo), const(hi - lo, width))
        context.state.add_precondition(
            in_range if lo != hi else TRUE, f"{label} is in the range [{lo}, {hi}) that the IR gives", context.op.line
        )
    if (match := re.search(r"tt\.divisibility\s*=\s*(\d+)", attributes)) and 0 < int(match[1]) < 1 << width - 1:
        divides = term_builder.is_zero(term_builder.floor_mod(value, const(int(match[1]), width)))
        context.state.add_precondition(divides, f"{label} % {match[1]} == 0, as the IR promises", context.op.line)

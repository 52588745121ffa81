"""Prints a generated kernel as MLIR, in custom or generic form, with `scf` ops or `cf` branches."""

from collections.abc import Sequence
from typing import get_args

from barcheck.search.builder import (
    Builder,
    Form,
    Value,
    format_segment_sizes,
    join_declarations,
    join_names,
    join_types,
)
from barcheck.search.programs import (
    THREAD_STRIDE,
    Buffer,
    Copy,
    Expression,
    For,
    If,
    LdsAccess,
    Load,
    Ordering,
    Poll,
    Program,
    Statement,
    Store,
    Sync,
    build_op,
    has_pointer_access,
)
from barcheck.search.spellings import ORDERINGS, format_sync

_LDS = "#gpu.address_space<workgroup>"
_GLOBAL = "memref<?xi32, #gpu.address_space<global>>"
_DYNAMIC = -(1 << 63)
_POINTER = "!llvm.ptr<1>"


def render(program: Program, form: Form | None = None) -> str:
    return _Printer(program, form or Form()).emit_kernel()


def _format_ordering(ordering: Ordering) -> tuple[str, str, str]:
    """For `llvm.load` and `llvm.store`: the custom text before and after the operands, and the generic properties."""
    if ordering not in ORDERINGS:
        return ("volatile ", "", "volatile_") if ordering == "volatile" else ("", "", "")
    properties = f'alignment = 4 : i64, ordering = {ORDERINGS[ordering]} : i64, syncscope = "agent"'
    return "", f' atomic syncscope("agent") {ordering} {{alignment = 4 : i64}}', properties


class _Printer(Builder):
    def __init__(self, program: Program, form: Form) -> None:
        super().__init__(form)
        self.program, self.target = program, program.target
        size, slot_count = self.target.slot_size, self.target.SLOT_COUNT
        self.slot_type = f"memref<{size}xi32, {_LDS}>"
        type_by_layout = {"arena": f"memref<{4 * size * slot_count}xi8, {_LDS}>", "separate": self.slot_type}
        buffer_type = type_by_layout.get(self.target.layout, f"memref<{slot_count}x{size}xi32, {_LDS}>")
        self.buffers = [
            Value(f"%lds{index}", buffer_type) for index in range(slot_count if self.target.layout == "separate" else 1)
        ]
        self.input_buffer, self.output_buffer = Value("%in", _GLOBAL), Value("%out", _GLOBAL)

    def emit_slot(self, slot: Expression) -> tuple[Value, list[Value]]:
        """The memref that contains `slot`, and the leading indices that select the slot in it."""
        allocation, size = self.buffers[0], self.target.slot_size
        if isinstance(slot, str) and self.bindings[slot].type != "i32":
            return self.bindings[slot], []
        match self.target.layout:
            case "separate" if isinstance(slot, int):
                return self.buffers[slot], []
            case "separate":
                for index, buffer in enumerate(self.buffers[1:], 1):
                    is_selected = self.emit_arithmetic("eq", self.emit_expression(slot), self.emit_expression(index))
                    allocation = self.emit_arithmetic("select", is_selected, buffer, allocation)
                return allocation, []
            case "arena":
                byte_offset = self.emit_arithmetic("muli", self.emit_index(slot), self.emit_index(4 * size))
                custom = f"{allocation.name}[{byte_offset.name}][] : {allocation.type} to {self.slot_type}"
                return self.emit_op("memref.view", [allocation, byte_offset], self.slot_type, custom), []
            case "subviews":
                row, view_type = self.emit_index(slot), f"memref<{size}xi32, strided<[1], offset: ?>, {_LDS}>"
                custom = f"{allocation.name}[{row.name}, 0] [1, {size}] [1, 1] : {allocation.type} to {view_type}"
                static_arrays = f"static_offsets = array<i64: {_DYNAMIC}, 0>, static_sizes = array<i64: 1, {size}>"
                properties = f"{format_segment_sizes(1, 1, 0, 0)}, {static_arrays}, static_strides = array<i64: 1, 1>"
                return self.emit_op("memref.subview", [allocation, row], view_type, custom, properties), []
        return allocation, [self.emit_index(slot)]

    def emit_memref_load(self, memref: Value, indices: list[Value], width: int) -> Value:
        memory_operand = f"{memref.name}[{join_names(indices)}] : {memref.type}"
        if width == 1:
            return self.emit_op("memref.load", [memref, *indices], "i32", memory_operand)
        return self.emit_op(
            "vector.load", [memref, *indices], f"vector<{width}xi32>", f"{memory_operand}, vector<{width}xi32>"
        )

    def emit_memref_store(self, value: Value, memref: Value, indices: list[Value]) -> None:
        custom = f"{value.name}, {memref.name}[{join_names(indices)}] : {memref.type}"
        is_scalar = value.type == "i32"
        name = "memref.store" if is_scalar else "vector.store"
        self.emit_op(name, [value, memref, *indices], "", custom if is_scalar else f"{custom}, {value.type}")

    def emit_lds_access(self, access: LdsAccess) -> None:
        memref, slot_indices = self.emit_slot(access.slot)
        indices = [*slot_indices, self.emit_index(access.index)]
        thread_indices = [self.emit_index(build_op("muli", "t", THREAD_STRIDE))]
        is_vector = access.width > 1
        data_type = f"vector<{access.width}xi32>" if is_vector else "i32"
        if access.kind == "increment":
            data = self.emit_arithmetic("addi", self.emit_memref_load(memref, indices, 1), self.emit_expression(1))
        elif access.value is not None:
            data = self.emit_expression(access.value)
        elif access.kind in ("store", "atomic"):
            data = self.emit_memref_load(self.input_buffer, thread_indices, access.width)
        else:
            data = self.emit_constant("dense<0>" if is_vector else 0, data_type)
        if access.kind != "load":
            self.emit_body(access.between)
        memory_operand = f"{memref.name}[{join_names(indices)}]"
        if access.kind == "atomic":
            custom = f"addi {data.name}, {memory_operand} : (i32, {memref.type}) -> i32"
            self.emit_op("memref.atomic_rmw", [data, memref, *indices], "i32", custom, "kind = 1 : i64")
        elif access.enabled is not None and is_vector:
            length, mask_type = self.emit_index(access.enabled), f"vector<{access.width}xi1>"
            mask = self.emit_op("vector.create_mask", [length], mask_type, f"{length.name} : {mask_type}")
            custom = f"{memory_operand}, {mask.name}, {data.name} : {memref.type}, {mask_type}, {data_type}"
            operands = [memref, *indices, mask, data]
            if access.kind == "load":
                data = self.emit_op("vector.maskedload", operands, data_type, f"{custom} into {data_type}")
            else:
                self.emit_op("vector.maskedstore", operands, "", custom)
        elif access.kind == "load":
            data = self.emit_memref_load(memref, indices, access.width)
        else:
            self.emit_memref_store(data, memref, indices)
        if access.kind == "load":
            self.emit_body(access.between)
            self.emit_memref_store(data, self.output_buffer, thread_indices)

    def emit_global_address(self, buffer: Buffer, index: Expression) -> Value:
        offset = self.emit_expression(index)
        custom = f"%{buffer}[{offset.name}] : ({_POINTER}, i32) -> {_POINTER}, i32"
        properties = f"elem_type = i32, noWrapFlags = 0 : i32, rawConstantIndices = array<i32: {-(1 << 31)}>"
        return self.emit_op("llvm.getelementptr", [Value(f"%{buffer}", _POINTER), offset], _POINTER, custom, properties)

    def emit_global_load(self, load: Load) -> Value:
        address = self.emit_global_address(load.buffer, load.index)
        prefix, suffix, properties = _format_ordering(load.ordering)
        value = self.emit_op(
            "llvm.load", [address], "i32", f"{prefix}{address.name}{suffix} : {_POINTER} -> i32", properties
        )
        if load.name:
            self.bindings[load.name] = self.emit_arithmetic("andi", value, self.emit_expression(load.mask))
        return value

    def emit_global_store(self, store: Store) -> None:
        address, one = self.emit_global_address(store.buffer, store.index), self.emit_expression(1)
        if store.is_add:
            custom = f'add {address.name}, {one.name} syncscope("agent") {store.ordering} : {_POINTER}, i32'
            properties = f'bin_op = 1 : i64, ordering = {ORDERINGS[store.ordering]} : i64, syncscope = "agent"'
            self.emit_op("llvm.atomicrmw", [address, one], "i32", custom, properties)
        else:
            prefix, suffix, properties = _format_ordering(store.ordering)
            custom = f"{prefix}{one.name}, {address.name}{suffix} : i32, {_POINTER}"
            self.emit_op("llvm.store", [one, address], "", custom, properties)

    def emit_poll(self, poll: Poll) -> None:
        load, zero, generic = Load("flags", poll.index, poll.ordering), self.emit_expression(0), self.form.generic
        self.emit_expression(poll.index)  # defined before the loop, since later ops reuse the constant
        if self.form.branches:
            header, after = self.create_label(), self.create_label()
            self.emit_branch(header)
            self.emit_line(f"{header}:", -1)
            self.emit_conditional_branch(self.emit_arithmetic("eq", self.emit_global_load(load), zero), header, after)
            self.emit_line(f"{after}:", -1)
            return
        self.emit_line('"scf.while"() ({' if generic else "scf.while : () -> () {")
        self.depth += 1
        is_clear = self.emit_arithmetic("eq", self.emit_global_load(load), zero)
        self.emit_op("scf.condition", [is_clear], "", f"({is_clear.name})")
        self.emit_line("}, {" if generic else "} do {", -1)
        self.emit_op("scf.yield", [], "", "")
        self.depth -= 1
        self.emit_line("}) : () -> ()" if generic else "}")

    def emit_copy(self, copy: Copy) -> None:
        memref, slot_indices = self.emit_slot(copy.slot)
        thread_index = self.emit_index(build_op("muli", "t", THREAD_STRIDE))
        indices = [*slot_indices, self.emit_index(copy.base)]
        flag = "async" if copy.is_async else ""
        destination = f"{memref.name}[{join_names(indices)}]"
        custom = f"{flag} %in[{thread_index.name}], {destination} : i32, {_GLOBAL}, {memref.type}".strip()
        properties = f"{flag + ', ' if flag else ''}{format_segment_sizes(1, 1, 1, len(indices))}, transferType = i32"
        self.emit_op(
            "amdgpu.gather_to_lds", [self.input_buffer, thread_index, memref, *indices], "", custom, properties
        )

    def emit_body(self, body: Sequence[Statement]) -> None:
        for statement in body:
            match statement:
                case LdsAccess():
                    self.emit_lds_access(statement)
                case Copy():
                    self.emit_copy(statement)
                case Load():
                    self.emit_global_load(statement)
                case Store():
                    self.emit_global_store(statement)
                case Poll():
                    self.emit_poll(statement)
                case Sync():
                    self.emit_line(format_sync(statement, self.form.generic))
                case If():
                    (self.emit_branching_if if self.form.branches else self.emit_structured_if)(statement)
                case For():
                    self.emit_loop(statement)

    def emit_scoped_body(self, body: Sequence[Statement], loop: For | None = None) -> list[Value]:
        """Emits `body` in a new scope. Returns the next values of the variables of `loop`, if given."""
        saved_cache, saved_bindings = dict(self.value_cache), dict(self.bindings)
        self.emit_body(body)
        variables = loop.variables if loop else ()
        next_values = [self.emit_carried_value(variable.next_value, variable.is_slot) for variable in variables]
        self.value_cache, self.bindings = saved_cache, saved_bindings
        return next_values

    def emit_carried_value(self, expression: Expression, is_slot: bool) -> Value:
        is_memref = is_slot and self.target.layout != "rows"
        return self.emit_slot(expression)[0] if is_memref else self.emit_expression(expression)

    def emit_region(self, body: Sequence[Statement], loop: For | None = None) -> None:
        self.depth += 1
        next_values = self.emit_scoped_body(body, loop)
        if next_values or self.form.generic:
            self.emit_op("scf.yield", next_values, "", f"{join_names(next_values)} : {join_types(next_values)}")
        self.depth -= 1

    def emit_structured_if(self, statement: If) -> None:
        condition, generic = self.emit_expression(statement.condition).name, self.form.generic
        self.emit_line(f'"scf.if"({condition}) ({{' if generic else f"scf.if {condition} {{")
        self.emit_region(statement.then)
        if statement.otherwise or generic:
            self.emit_line("}, {" if generic else "} else {")
            self.emit_region(statement.otherwise)
        self.emit_line("}) : (i1) -> ()" if generic else "}")

    def emit_branching_if(self, statement: If) -> None:
        then_label, else_label, join_label = self.create_label(), self.create_label(), self.create_label()
        self.emit_conditional_branch(self.emit_expression(statement.condition), then_label, else_label)
        for label, body in ((then_label, statement.then), (else_label, statement.otherwise)):
            self.emit_line(f"{label}:", -1)
            self.emit_scoped_body(body)
            self.emit_branch(join_label)
        self.emit_line(f"{join_label}:", -1)

    def emit_loop(self, loop: For) -> None:
        bounds = [self.emit_expression(bound) for bound in (loop.lower, loop.upper, loop.step)]
        initial = [self.emit_carried_value(variable.initial, variable.is_slot) for variable in loop.variables]
        counter, *block_arguments = (self.create_value(value.type) for value in (bounds[0], *initial))
        names = [variable.name for variable in loop.variables]
        self.bindings |= {loop.counter: counter, **dict(zip(names, block_arguments, strict=True))}
        if self.form.branches:
            header, body, after = self.create_label(), self.create_label(), self.create_label()
            self.emit_branch(header, [bounds[0], *initial])
            self.emit_line(f"{header}({join_declarations([counter, *block_arguments])}):", -1)
            next_counter = self.emit_arithmetic("addi", counter, bounds[2])
            self.emit_conditional_branch(self.emit_arithmetic("slt", counter, bounds[1]), body, after)
            self.emit_line(f"{body}:", -1)
            self.emit_branch(header, [next_counter, *self.emit_scoped_body(loop.body, loop)])
            self.emit_line(f"{after}:", -1)
            return
        results = [self.create_value(value.type) for value in initial]
        start = f"{join_names(results)} = " if results else ""
        if self.form.generic:
            self.emit_line(f'{start}"scf.for"({join_names([*bounds, *initial])}) ({{')
            self.emit_line(f"^bb0({join_declarations([counter, *block_arguments])}):")
        else:
            pairs = ", ".join(
                f"{argument.name} = {initial_value.name}"
                for argument, initial_value in zip(block_arguments, initial, strict=True)
            )
            carried = f" iter_args({pairs}) -> ({join_types(initial)})" if initial else ""
            lower, upper, step = (bound.name for bound in bounds)
            self.emit_line(f"{start}scf.for {counter.name} = {lower} to {upper} step {step}{carried} : i32 {{")
        self.emit_region(loop.body, loop)
        self.emit_line(
            f"}}) : ({join_types([*bounds, *initial])}) -> ({join_types(results)})" if self.form.generic else "}"
        )
        self.bindings |= zip(names, results, strict=True)

    def emit_kernel(self) -> str:
        target = self.target
        x, y = (
            self.emit_cast(self.emit_op("gpu.thread_id", [], "index", axis, f"dimension = #gpu<dim {axis}>"), "i32")
            for axis in "xy"
        )
        thread = self.emit_arithmetic(
            "addi", x, self.emit_arithmetic("muli", y, self.emit_expression(target.workgroup_size[0]))
        )
        wave_size = self.emit_expression(target.wave_size)
        self.bindings |= {
            "t": thread,
            "wave": self.emit_arithmetic("divui", thread, wave_size),
            "lane": self.emit_arithmetic("remui", thread, wave_size),
        }
        parameters = [self.input_buffer, self.output_buffer, self.bindings["n"], self.bindings["key"]]
        noalias = "{llvm.noalias}" if target.noalias else "{}"
        argument_attributes = [noalias, noalias, "{}", "{}"]
        for buffer in get_args(Buffer.__value__) if has_pointer_access(self.program) else ():
            parameters.append(Value(f"%{buffer}", _POINTER))
            argument_attributes.append("{llvm.noalias, llvm.readonly}" if buffer == "table" else noalias)
        self.emit_body(self.program.body)
        self.emit_op("gpu.return", [], "", "")
        features = ', features = "+wavefrontsize64"' if target.wave_size == 64 and len(target.chip) > 6 else ""
        chip = f'[#rocdl.target<chip = "{target.chip}"{features}>]'
        size = f"known_block_size = array<i32: {target.workgroup_size[0]}, {target.workgroup_size[1]}, 1>"
        if self.form.generic:
            size += f", arg_attrs = [{', '.join(argument_attributes)}]" if set(argument_attributes) != {"{}"} else ""
            head = [
                f'"gpu.module"() <{{sym_name = "generated", targets = {chip}}}> ({{',
                f'  "gpu.func"() <{{function_type = ({join_types(parameters)}) -> (), {size}}}> ({{',
                f"  ^bb0({join_declarations(parameters + self.buffers)}):",
            ]
            attributes = f'gpu.kernel, sym_name = "kernel", workgroup_attributions = {len(self.buffers)} : i64'
            tail = [f"  }}) {{{attributes}}} : () -> ()", "}) : () -> ()"]
        else:
            declarations = (
                f"{join_declarations([parameter])} {attribute}".removesuffix(" {}")
                for parameter, attribute in zip(parameters, argument_attributes, strict=True)
            )
            head = [
                f"gpu.module @generated {chip} {{",
                f"  gpu.func @kernel({', '.join(declarations)})",
                f"      workgroup({join_declarations(self.buffers)})",
                f"      kernel attributes {{{size}}} {{",
            ]
            tail = ["  }", "}"]
        return "\n".join([*head, *self.lines, *tail, ""])

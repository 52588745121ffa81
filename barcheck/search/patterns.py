"""The LDS access patterns of real kernels, each safe by construction. `strategies` then mutates some of them."""

from collections.abc import Callable
from itertools import count
from typing import Any

from hypothesis import strategies as st

from barcheck.search.programs import Body, Copy, Expression, For, If, LdsAccess, Sync, Target, Variable, build_op


class Patterns:
    """Each pattern ends with all waves in the same phase and no in-flight access that a later one conflicts with."""

    def __init__(self, draw: Callable[[st.SearchStrategy[Any]], Any], target: Target) -> None:
        self.draw, self.target = draw, target
        self.has_split_barriers = target.chip.startswith("gfx12")
        self.has_copies = target.chip.startswith("gfx9")
        self.wave_size = target.wave_size
        self.lane_count = target.wave_count * target.wave_size
        self._name_ids = count()

    def draw_choice[T](self, *choices: T) -> T:
        index: int = self.draw(st.integers(0, len(choices) - 1))
        return choices[index]

    def draw_expression(self, *choices: Expression) -> Expression:
        index: int = self.draw_choice(*range(len(choices)))
        return choices[index]

    def create_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._name_ids)}"

    def draw_lds_pattern(self, depth: int = 0) -> Body:
        patterns = [self.draw_exchange, self.draw_rotating_buffer, self.draw_wave_private_slices]
        patterns += [self.draw_tree_reduction, self.draw_split_barrier, self.draw_atomics, self.draw_ping_pong]
        patterns += [self.draw_rotating_buffer, self.draw_producer_consumer, self.draw_strided_fill]
        patterns += [self.draw_wave_dependent_loops, self.draw_adjacent_ranges, self.draw_nested_double_buffer]
        copy_patterns = [self.draw_copies, self.draw_copy_ring_buffer, self.draw_marked_copies]
        patterns += copy_patterns * 2 if self.has_copies else [self.draw_split_barrier]
        patterns += [self.draw_leader_stores, self.draw_histogram, *[self.draw_divergent_branch] * 2]
        if depth < 2 and self.draw_choice(False, False, False, True):
            inner = self.draw_lds_pattern(depth + 1)
            return (
                self.draw_loop(self.create_name("i"), inner)
                if self.draw_choice(True, True, False)
                else If(self.draw_uniform_condition(), inner),
            )
        return self.draw_choice(
            *patterns, self.draw_wrapping_counter, self.draw_barrier_in_loop, self.draw_wave_specialization
        )()

    def draw_barrier(self) -> Body:
        kinds = [
            "lds_barrier",
            "barrier",
            "lds_memfence",
            "release bare acquire",
            "wait_ds bare",
            "lds_signal lds_wait",
        ]
        kinds += ["release signal wait acquire", "wait_ds signal wait"] if self.has_split_barriers else []
        return tuple(map(Sync, self.draw_choice(*kinds).split()))

    def draw_loop(self, counter: str, body: Body, *variables: Variable) -> For:
        trip_count = self.draw_expression("n", 2, 3, "n", build_op("maxsi", "n", 1), build_op("andi", "n", 3), 5)
        return For(counter, 0, trip_count, body, variables)

    def draw_uniform_condition(self) -> Expression:
        return self.draw_choice(
            build_op("eq", "key", 3),
            build_op("slt", "n", 2),
            build_op("ne", build_op("andi", "key", 1), 0),
            build_op("slt", "key", 0),
        )

    def draw_condition(self) -> Expression:
        return self.draw_choice(
            build_op("ult", "lane", 5),
            build_op("eq", "wave", 0),
            self.draw_uniform_condition(),
            build_op("ult", "t", "key"),
        )

    def draw_permutation(self) -> Expression:
        """An index expression that is distinct for every thread."""
        rotated = build_op(
            "remui", build_op("addi", "t", self.draw_choice(1, self.wave_size, self.wave_size + 7)), self.lane_count
        )
        swizzled = build_op("xori", "t", build_op("shli", build_op("andi", "t", 3), 2))
        return self.draw_expression("t", build_op("subi", self.lane_count - 1, "t"), rotated, swizzled)

    def draw_disjoint_access(self, kind: Any, slot: Expression) -> LdsAccess:
        """An access whose elements are disjoint between threads."""
        width, index = self.draw_choice(1, 1, 2, 4), self.draw_permutation()
        if width == 4 and self.draw_choice(False, True):
            return LdsAccess(
                kind, slot, build_op("muli", index, 3), 4, self.draw_expression(3, build_op("minui", "key", 3))
            )
        return LdsAccess(kind, slot, build_op("muli", index, width) if width > 1 else index, width)

    def draw_write(self, slot: Expression = 0) -> Body:
        store = self.draw_disjoint_access("store", slot)
        return (
            (If(self.draw_condition(), (store,)),) if self.draw_choice(False, False, False, False, True) else (store,)
        )

    def draw_read(self, slot: Expression = 0) -> Body:
        next_wave_index = build_op("remui", build_op("addi", "t", self.wave_size), self.lane_count)
        next_wave_load, lane_load = LdsAccess("load", slot, next_wave_index), LdsAccess("load", slot, "lane")
        return (self.draw_choice(next_wave_load, self.draw_disjoint_access("load", slot), lane_load),)

    def draw_exchange(self) -> Body:
        return (*self.draw_write(), *self.draw_barrier(), *self.draw_read(), *self.draw_barrier())

    def draw_rotating_buffer(self) -> Body:
        """One barrier per iteration, and a slot that changes in each iteration."""
        i, current, other = map(self.create_name, ("i", "now", "other"))
        slot_count = self.draw_choice(2, 3, 4)
        incremented, variables = build_op("addi", current, 1), list[Variable]()
        slot: Expression = current
        match self.draw_choice("remainder", "toggle", "ring", "memrefs", "delayed"):
            case "remainder":
                slot = build_op("remui", i, slot_count)
            case "toggle":
                variables = [
                    Variable(current, self.draw_expression(0, build_op("andi", "key", 1)), build_op("xori", current, 1))
                ]
            case "ring":
                variables = [
                    Variable(current, 0, build_op("select", build_op("eq", incremented, slot_count), 0, incremented))
                ]
            case "delayed":
                variables = [Variable(current, 0, build_op("remui", build_op("addi", i, 1), slot_count), True)]
            case _:
                variables = [Variable(current, 0, other, True), Variable(other, 1, current, True)]
        loop = self.draw_loop(i, (*self.draw_write(slot), *self.draw_barrier(), *self.draw_read(slot)), *variables)
        epilogue = self.draw_write(current) if self.draw_choice(False, True) and variables else ()
        return (loop, *epilogue, *self.draw_barrier())

    def draw_wrapping_counter(self) -> Body:
        """The slot is a counter with any initial value, modulo the slot count. With 3 slots, its wraparound races."""
        i = self.create_name("i")
        slot = build_op("remui", build_op("addi", i, "key"), self.draw_choice(2, 3, 4))
        return (
            self.draw_loop(i, (LdsAccess("store", slot, "t"), *self.draw_barrier(), *self.draw_read(slot))),
            *self.draw_barrier(),
        )

    def draw_barrier_in_loop(self) -> Body:
        """The only barrier between a write and a read is in a loop, which must run at least once."""
        loop = For(
            self.create_name("i"), 0, self.draw_expression(build_op("maxsi", "n", 1), 2, "n"), self.draw_barrier()
        )
        return (*self.draw_write(), loop, *self.draw_read(), *self.draw_barrier())

    def draw_nested_double_buffer(self) -> Body:
        """The slot keeps alternating across executions of the inner loop."""
        outer, inner = self.create_name("outer"), self.create_name("inner")
        body = (*self.draw_write(inner), *self.draw_barrier(), *self.draw_read(inner))
        loop = self.draw_loop(self.create_name("j"), body, Variable(inner, outer, build_op("xori", inner, 1)))
        return (self.draw_loop(self.create_name("i"), (loop,), Variable(outer, 0, inner)), *self.draw_barrier())

    def draw_wave_private_slices(self) -> Body:
        next_lane = build_op("remui", build_op("addi", "lane", 1), self.wave_size)
        neighbor = build_op("addi", build_op("muli", "wave", self.wave_size), next_lane)
        fence = self.draw_choice((Sync("wave_fence"),), self.draw_barrier(), ())
        return (
            self.draw_loop(self.create_name("i"), (LdsAccess("store", 0, "t"), *fence, LdsAccess("load", 0, neighbor))),
            *self.draw_barrier(),
        )

    def draw_adjacent_ranges(self) -> Body:
        """The element ranges of consecutive threads are adjacent."""
        width = self.draw_choice(2, 4, 3)
        base = build_op("muli", "t", width)
        return (LdsAccess("store", 1, base, width), LdsAccess("load", 1, base, width), *self.draw_barrier())

    def draw_tree_reduction(self) -> Body:
        stride, level_count = self.create_name("stride"), (self.lane_count - 1).bit_length()
        level = If(
            build_op("ult", "t", stride),
            (LdsAccess("load", 0, build_op("addi", "t", stride)), LdsAccess("store", 0, "t")),
        )
        sync = self.draw_barrier()
        sync = self.draw_choice(sync, (If(build_op("uge", stride, self.wave_size), sync),))
        halving = Variable(stride, 1 << level_count - 1, build_op("shrui", stride, 1))
        return (
            LdsAccess("store", 0, "t"),
            *self.draw_barrier(),
            For(self.create_name("i"), 0, level_count, (level, *sync), (halving,)),
            *self.draw_barrier(),
        )

    def draw_signal_and_wait(self) -> tuple[Body, Body]:
        if self.has_split_barriers and self.draw_choice(False, True):
            return (Sync("release"), Sync("signal")), (Sync("wait"), Sync("acquire"))
        return (Sync("lds_signal"),), (Sync("lds_wait"),)

    def draw_split_barrier(self) -> Body:
        (signal, wait), i = self.draw_signal_and_wait(), self.create_name("i")
        work = (*self.draw_write(), *self.draw_barrier(), *self.draw_read())
        carried = (*signal, self.draw_loop(i, (*wait, *work, *signal)), *wait)
        peeled = (If(build_op("ne", i, 0), wait), *work, If(build_op("slt", build_op("addi", i, 1), "n"), signal))
        window = (*self.draw_write(), *signal, *self.draw_read(1), *wait, *self.draw_read(), *self.draw_barrier())
        return self.draw_choice(window, carried, (For(i, 0, "n", peeled), *self.draw_barrier()))

    def draw_atomics(self) -> Body:
        bins = build_op("remui", "t", 8)
        return (
            LdsAccess("clear", 2, bins),
            *self.draw_barrier(),
            LdsAccess("atomic", 2, bins),
            *self.draw_barrier(),
            *self.draw_read(2),
            *self.draw_barrier(),
        )

    def draw_leader_stores(self) -> Body:
        """Each group of lanes has one element: either one lane stores it, or all store the same value."""
        size = self.draw_choice(self.wave_size, 8)
        group = build_op("divui", "t", size)
        leader: Body = (If(build_op("ult", build_op("remui", "t", size), 1), (LdsAccess("store", 0, group),)),)
        all_lanes: Body = (LdsAccess("store", 0, group, value=self.draw_expression(group, "key", "wave")),)
        return (*self.draw_choice(leader, all_lanes), *self.draw_barrier(), *self.draw_read(), *self.draw_barrier())

    def draw_histogram(self) -> Body:
        """Each wave has its own bins. Lanes may share a bin only if they update it atomically."""
        shared = build_op("addi", build_op("muli", "wave", self.wave_size), build_op("andi", "lane", 3))
        update = self.draw_choice(LdsAccess("increment", 2, "t"), LdsAccess("atomic", 2, shared))
        return (update, *self.draw_barrier(), *self.draw_read(2), *self.draw_barrier())

    def draw_divergent_branch(self) -> Body:
        """Lanes of one wave may exchange data from one `If` to the next, but not between the arms of one."""
        lower, upper = build_op("ult", "lane", 8), build_op("uge", "lane", 8)
        fence: Body = self.draw_choice((), (Sync("wave_fence"),))
        store: Body = (LdsAccess("store", 0, "t"), *fence)
        same_lane_load, peer_load = ((*fence, LdsAccess("load", 0, index)) for index in ("t", build_op("xori", "t", 8)))
        consecutive = (If(lower, store), If(upper, peer_load))
        return (
            *self.draw_choice(consecutive, (If(lower, store, same_lane_load),), (If(lower, store, peer_load),)),
            *self.draw_barrier(),
        )

    def draw_ping_pong(self) -> Body:
        """Half of the waves run one barrier behind, so that the two groups access LDS in alternate phases."""
        half = self.target.wave_count // 2 * self.wave_size
        upper = build_op("uge", "t", half)
        lower = self.draw_choice(build_op("ult", "t", half), build_op("ult", "wave", half // self.wave_size))
        peer = build_op("select", upper, build_op("remui", "t", max(half, 1)), build_op("addi", "t", half))
        body = (LdsAccess("load", 0, peer), LdsAccess("store", 0, "t"), *self.draw_barrier(), Sync("bare"))
        return (If(upper, (Sync("bare"),)), self.draw_loop(self.create_name("i"), body), If(lower, (Sync("bare"),)))

    def draw_producer_consumer(self) -> Body:
        """Barriers in different branches are matched by their dynamic count."""
        producer = (LdsAccess("store", 0, "lane"), *self.draw_barrier())
        consumer = (*self.draw_barrier(), LdsAccess("load", 0, "lane"))
        return (
            If(build_op("eq", "wave", self.draw_expression(0, build_op("andi", "key", 1))), producer, consumer),
            *self.draw_barrier(),
        )

    def draw_wave_specialization(self) -> Body:
        """Wave 0 writes two slots alternately in one loop, and the other waves read them in another."""
        i, j, trip_count = self.create_name("i"), self.create_name("j"), self.draw_expression("n", 3, 40)
        producer = For(i, 0, trip_count, (LdsAccess("store", build_op("andi", i, 1), "lane"), *self.draw_barrier()))
        consumer = For(j, 0, trip_count, (*self.draw_barrier(), LdsAccess("load", build_op("andi", j, 1), "lane")))
        return (If(build_op("eq", "wave", 0), (producer, *self.draw_barrier()), (consumer, *self.draw_barrier())),)

    def draw_strided_fill(self) -> Body:
        i = self.create_name("i")
        total = self.draw_expression(
            2 * self.lane_count, self.lane_count + 9, build_op("minui", "n", 3 * self.lane_count)
        )
        return (
            For(i, "t", total, (LdsAccess("store", 0, i),), (), self.target.thread_count),
            *self.draw_barrier(),
            *self.draw_read(),
            *self.draw_barrier(),
        )

    def draw_wave_dependent_loops(self) -> Body:
        """The waves write one buffer in successive phases, by loops whose trip counts depend on the wave id."""
        before, after = (
            For(self.create_name("i"), lower, upper, self.draw_barrier())
            for lower, upper in ((0, "wave"), ("wave", self.target.wave_count))
        )
        return (before, LdsAccess("store", 0, "lane"), after)

    def build_copy(self, slot: Expression, is_async: bool) -> Copy:
        return Copy(slot, build_op("muli", "wave", self.wave_size), is_async)

    def draw_copies(self) -> Body:
        copy, wait = self.build_copy(0, self.draw_choice(False, True)), Sync("wait_copies")
        wave_private_loop = self.draw_loop(
            self.create_name("i"), (copy, wait, LdsAccess("load", 0, "t"), Sync("wait_ds"))
        )
        return (
            *self.draw_choice((copy, wait, *self.draw_barrier(), *self.draw_read()), (wave_private_loop,)),
            *self.draw_barrier(),
        )

    def draw_copy_ring_buffer(self) -> Body:
        """Three slots, with one copy in flight while another slot is read."""
        i, is_async = self.create_name("i"), self.draw_choice(False, True)
        write_slot, read_slot = build_op("remui", build_op("addi", i, 1), 3), build_op("remui", i, 3)
        body = (
            self.build_copy(write_slot, is_async),
            Sync("wait_copies", 1),
            Sync("wait_ds"),
            Sync("bare"),
            *self.draw_read(read_slot),
        )
        return (self.build_copy(0, is_async), self.draw_loop(i, body), Sync("wait_copies"), *self.draw_barrier())

    def draw_marked_copies(self) -> Body:
        i = self.create_name("i")
        write_slot, read_slot = build_op("andi", build_op("addi", i, 1), 1), build_op("andi", i, 1)
        body = (
            self.build_copy(write_slot, True),
            Sync("mark"),
            Sync("wait_marks", 1),
            *self.draw_barrier(),
            *self.draw_read(read_slot),
            *self.draw_barrier(),
        )
        return (
            self.build_copy(0, True),
            Sync("mark"),
            self.draw_loop(i, body),
            Sync("wait_marks"),
            *self.draw_barrier(),
        )

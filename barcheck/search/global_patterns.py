"""Patterns that use global memory: loaded guards, trip counts and indices, exchanges between waves, and flags."""

from barcheck.search.patterns import Patterns
from barcheck.search.programs import Body, Buffer, For, If, LdsAccess, Load, Ordering, Poll, Store, Sync, build_op


class GlobalPatterns(Patterns):
    def draw_pattern(self) -> Body:
        loaded = [
            self.draw_loaded_guard,
            self.draw_loaded_slot,
            self.draw_loaded_trip_count,
            self.draw_loaded_index,
            self.draw_reloaded_slot,
        ]
        ordered = [
            self.draw_global_exchange,
            self.draw_flag_consumer,
            self.draw_flag_producer,
            self.draw_mixed_exchange,
        ] * 2
        body = self.draw_choice(*loaded, *ordered, self.draw_handshake, self.draw_handshake)()
        return (
            (self.draw_loop(self.create_name("i"), body),)
            if self.draw_choice(False, False, False, False, True)
            else body
        )

    def draw_scalar_load(self, mask: int) -> Load:
        """All threads load one address. Only a plain load gives all waves the same value."""
        sources: list[tuple[Buffer, Ordering]] = [("table", "plain"), ("data", "plain"), ("flags", "volatile")]
        buffer, ordering = self.draw_choice(*sources, ("data", "plain"), ("flags", "monotonic"))
        return Load(buffer, 7, ordering, self.create_name("loaded"), mask)

    def draw_global_barrier(self) -> Body:
        kinds = ["barrier", "bare", "global_memfence", "full_release bare full_acquire", "wait_stores bare", "bare"]
        kinds += ["lds_barrier", "global_release lds_barrier", "barrier lds_barrier", "bare barrier"]
        kinds += ["full_release signal wait full_acquire"] if self.has_split_barriers else []
        return tuple(map(Sync, self.draw_choice(*kinds).split()))

    def draw_loaded_guard(self) -> Body:
        load = self.draw_scalar_load(1)
        return (load, If(build_op("ne", load.name, 0), self.draw_write(), self.draw_read()), *self.draw_barrier())

    def draw_loaded_slot(self) -> Body:
        load = self.draw_scalar_load(1)
        return (
            load,
            LdsAccess("store", load.name, "t"),
            *self.draw_read(build_op("xori", load.name, 1)),
            *self.draw_barrier(),
        )

    def draw_reloaded_slot(self) -> Body:
        """Two plain loads of one address agree unless a store and a barrier lie between them."""
        first, second = (Load("data", 7, "plain", self.create_name("loaded"), 1) for _ in range(2))
        update: Body = self.draw_choice((), (If(build_op("eq", "t", 0), (Store("data", 7),)),))
        middle: Body = (Sync("barrier"), *update, Sync("barrier")) if update else (Sync("lds_barrier"),)
        accesses = (LdsAccess("store", first.name, "t"), *self.draw_read(build_op("xori", second.name, 1)))
        return (first, *middle, second, *accesses, *self.draw_barrier())

    def draw_loaded_trip_count(self) -> Body:
        load = self.draw_scalar_load(3)
        return (load, For(self.create_name("i"), 0, load.name, self.draw_barrier()), *self.draw_exchange())

    def draw_loaded_index(self) -> Body:
        load = Load("table", "t", "plain", self.create_name("loaded"), self.draw_choice(1, 7))
        access = self.draw_choice(
            LdsAccess("atomic", 2, load.name), LdsAccess("load", 2, build_op("addi", "t", load.name))
        )
        return (load, access, *self.draw_barrier())

    def draw_global_exchange(self) -> Body:
        ordering: Ordering = self.draw_choice("plain", "plain", "plain", "volatile")
        accesses: Body = (
            Store("data", "t", ordering),
            Load("data", build_op("subi", self.target.thread_count - 1, "t")),
        )
        first, second = self.draw_choice(accesses, accesses, accesses[::-1])
        return (first, *self.draw_global_barrier(), second, *self.draw_choice((), self.draw_global_barrier()))

    def draw_mixed_exchange(self) -> Body:
        """One barrier orders global memory, and LDS is written in one arm of a branch and read in the other."""
        store, load = Store("data", "t"), Load("data", build_op("subi", self.target.thread_count - 1, "t"))
        barrier = self.draw_choice((), (), self.draw_barrier())
        arms = (LdsAccess("store", 0, "lane"), *barrier), (*barrier, LdsAccess("load", 0, "lane"), store)
        return (If(build_op("eq", "wave", 0), *arms), Sync("barrier"), load)

    def draw_flag_poll(self, index: int) -> Body:
        fenced = (Poll(index, "monotonic"), Sync(self.draw_choice("agent_acquire", "full_acquire")))
        return self.draw_choice((Poll(index, "acquire"),), fenced, (Poll(index, "volatile"),))

    def draw_flag_store(self, index: int) -> Body:
        fence = Sync(self.draw_choice("agent_release", "full_release", "wait_stores"))
        relaxed = self.draw_choice(Store("flags", index, "monotonic"), Store("flags", index, "volatile"))
        return self.draw_choice((Store("flags", index, "release"),), (fence, relaxed), (relaxed,))

    def draw_flag_consumer(self) -> Body:
        """Thread 0 polls a flag of another workgroup, and a barrier blocks the other waves until it is set."""
        barrier = self.draw_choice(self.draw_global_barrier(), self.draw_barrier())
        payload = self.draw_choice(Load("table", "t"), Load("table", "t"), Load("data", "t"))
        return (If(build_op("eq", "t", 0), self.draw_flag_poll(0)), *barrier, payload)

    def draw_flag_producer(self) -> Body:
        """Thread 0 sets a flag that signals to other workgroups that this workgroup's stores are complete."""
        signal = self.draw_choice(self.draw_flag_store(1), (Store("flags", 1, "monotonic", is_add=True),))
        return (Store("data", "t"), *self.draw_global_barrier(), If(build_op("eq", "t", 0), signal))

    def draw_handshake(self) -> Body:
        """Wave 0 passes data in LDS or in global memory to wave 1, synchronized by a flag and with no barrier."""
        through_lds: Body = (LdsAccess("store", 3, "lane"), LdsAccess("load", 3, "lane"))
        through_global: Body = (Store("data", "lane"), Load("data", "lane"))
        write, read = self.draw_choice(through_lds, through_lds, through_global)
        producer = If(build_op("eq", "wave", 0), (write, *self.draw_flag_store(2)))
        consumer = If(build_op("eq", "wave", 1), (*self.draw_flag_poll(2), read))
        return (*self.draw_choice((producer, consumer), (consumer, producer)), *self.draw_barrier())

"""Indexes the kernels of a file, and their snapshots if the file has dumps from several compiler stages."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from barcheck.ir.dumps import CONTAINER_OPS, Dump, split_dumps
from barcheck.ir.ops import Op
from barcheck.ir.source import Source
from barcheck.lift.launch import LaunchResolver
from barcheck.lift.registry import OpTraits, has_trait
from barcheck.model.kernel import Launch
from barcheck.support.errors import Deadline, DeadlineExceededError, InputError
from barcheck.verifier.input_files import (
    Input,
    Settings,
    create_source,
    get_kernel_name,
    parse_kernels,
    read_input_text,
)
from barcheck.verifier.results import Stage

type KernelKey = tuple[str, int]  # a kernel's name, and its ordinal among the kernels with that name


class _KernelIdentity(NamedTuple):
    """Identifies one kernel across dumps."""

    name: str
    compilation_index: int
    owner: str  # empty where the dump does not show it
    ordinal: int  # among the kernels whose other fields are equal


@dataclass(frozen=True)
class Snapshot:
    """A kernel in one dump. `settings` includes any launch parameters that only other dumps state."""

    function: Op
    settings: Settings
    dump: Dump
    stage: Stage | None = None


class ParseTimeoutError(InputError):
    """The timeout expired before any kernel was found. The file itself may be valid."""

    exit_code = 3

    def __init__(self, source: Source, timeout: float | None) -> None:
        super().__init__(f"the file was not read in {timeout:g} seconds; raise --timeout", source.first_line)


class DumpIndex:
    """A file with any number of dumps. A dump is parsed only if it may contain a function not yet indexed."""

    def __init__(self, source: Input, name: str, settings: Settings) -> None:
        self.original_text, self.settings = read_input_text(source), settings
        self.dumps = split_dumps(create_source(self.original_text, name))
        self._get_kernels_or_error, self._get_stated_launch = (
            cache(self._parse_kernels),
            cache(self._find_stated_launch),
        )

    def _parse_kernels(self, dump: Dump) -> dict[_KernelIdentity, Op] | InputError:
        try:
            kernels = parse_kernels(dump.source, Deadline(self.settings.timeout))
        except DeadlineExceededError:
            raise ParseTimeoutError(dump.source, self.settings.timeout) from None
        except InputError as error:
            return error
        counts, kernels_by_identity = Counter[tuple[str, int, str]](), {}
        for kernel in kernels:
            counts[prefix := (get_kernel_name(kernel), dump.compilation_index, _get_owner_name(kernel, dump))] += 1
            kernels_by_identity[_KernelIdentity(*prefix, counts[prefix])] = kernel
        return kernels_by_identity

    @cached_property
    def _identities(self) -> dict[KernelKey, _KernelIdentity]:
        """The identity of every kernel in the file, in source order."""
        kernels_by_identity: dict[_KernelIdentity, Op] = {}
        errors: dict[InputError, set[tuple[str, int, str]]] = {}
        parsed_names = set[tuple[str, int, str]]()
        for dump in reversed(self.dumps):
            is_only_dump = len(self.dumps) == 1
            names = (
                {("", 0, "")}
                if is_only_dump
                else {*product(dump.function_names, [dump.compilation_index], {"", *dump.container_names})}
            )
            if names <= parsed_names:
                continue
            if isinstance(kernels := self._get_kernels_or_error(dump), InputError):
                errors[kernels] = names
            else:
                kernels_by_identity, parsed_names = kernels | kernels_by_identity, parsed_names | names
        for error in (error for error, names in errors.items() if not names <= parsed_names):
            raise error
        ownerless_duplicates = {
            identity._replace(owner="") for identity in kernels_by_identity if identity.owner and len(self.dumps) > 1
        }
        counts, identities = Counter[str](), {}
        for identity in sorted(
            kernels_by_identity.keys() - ownerless_duplicates,
            key=lambda identity: (kernels_by_identity[identity].line, kernels_by_identity[identity].start),
        ):
            counts[identity.name] += 1
            identities[identity.name, counts[identity.name]] = identity
        return identities

    def select_kernel_keys(self) -> list[KernelKey]:
        """The kernels that `settings` selects, in source order."""
        keys, requested_name = list(self._identities), self.settings.kernel
        if not keys:
            raise InputError("the file holds no kernel: no function is marked as one, is exported, or uses GPU ops", 1)
        selected_keys = [key for key in keys if requested_name is None or requested_name.removeprefix("@") == key[0]]
        if not selected_keys:
            raise InputError(
                f"no kernel is named {requested_name!r}; the file has {', '.join(name for name, _ in keys)}", 1
            )
        stage_dumps = [dump for dump in self.dumps if str(dump.number) == self.settings.stage]
        return [
            key for key in selected_keys if all(dump in self.find_dumps(key) for dump in stage_dumps)
        ] or selected_keys

    def find_dumps(self, key: KernelKey) -> list[Dump]:
        """The dumps that may contain the kernel `key`."""
        name, compilation_index, owner, _ = self._identities[key]

        def may_contain_kernel(dump: Dump) -> bool:
            if name == "gpu.launch":
                return owner in dump.function_names
            return name in dump.function_names and (not owner or owner in (dump.container_names or {owner}))

        return [
            dump
            for dump in self.dumps
            if len(self.dumps) == 1 or (dump.compilation_index == compilation_index and may_contain_kernel(dump))
        ]

    def _get_kernels_by_identity(self, dump: Dump) -> dict[_KernelIdentity, Op]:
        if isinstance(kernels := self._get_kernels_or_error(dump), InputError):
            raise kernels
        return kernels

    def get_kernels(self, dump: Dump) -> list[Op]:
        return list(self._get_kernels_by_identity(dump).values())

    def _find_function(self, key: KernelKey, dump: Dump) -> Op | None:
        kernels, identity = self._get_kernels_by_identity(dump), self._identities[key]
        if identity in kernels or not (function := kernels.get(ownerless_identity := identity._replace(owner=""))):
            return kernels.get(identity)
        if sum(other._replace(owner="") == ownerless_identity for other in self._identities.values()) > 1:
            message = (
                f"several kernels are named @{identity.name}; dump with --mlir-print-ir-module-scope to tell which"
            )
            raise InputError(message, function.line)
        return function

    def get_snapshot(self, key: KernelKey, dump: Dump) -> Snapshot | None:
        if not (function := self._find_function(key, dump)):
            return None
        if len(self.dumps) == 1:
            return Snapshot(function, self.settings, dump)
        settings = self.settings
        try:
            LaunchResolver(function).resolve_launch(settings.launch_flags)
        except InputError:
            if launch := self._get_stated_launch(key):
                settings = settings.for_launch(launch)
        stage = Stage(dump.number, len(self.dumps) - 1, dump.title, dump.source.first_line - 1)
        return Snapshot(function, settings, dump, stage)

    def _find_stated_launch(self, key: KernelKey) -> Launch | None:
        for dump in reversed(self.find_dumps(key)):
            with suppress(InputError):
                if function := self._find_function(key, dump):
                    return LaunchResolver(function).resolve_launch(self.settings.launch_flags)
        return None


def _get_owner_name(kernel: Op, dump: Dump) -> str:
    if dump.source.is_llvm_ir:
        return min(dump.container_names, default="")
    return next(
        (
            op.symbol or ""
            for op in kernel.iterate_ancestors()
            if op.name in CONTAINER_OPS or has_trait(op.name, OpTraits.FUNCTION)
        ),
        "",
    )

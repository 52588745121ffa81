"""Arguments and exit codes."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn
lazy from importlib.metadata import version

from barcheck.support import limits
from barcheck.support.errors import describe_internal_error
from barcheck.support.garbage_collection import raise_gc_threshold
lazy from barcheck.commands import common, compare, edit, explain, search, verify

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141
_FILE_HELP = "MLIR or LLVM IR, as text; - is standard input"


def _parse_workgroup_size(text: str) -> tuple[int, int, int] | int:
    if not re.fullmatch(r"[1-9]\d{0,8}([x,][1-9]\d{0,8}){0,2}", text):
        raise argparse.ArgumentTypeError("expected a size such as 256 or 64x4x1")
    if text.isdecimal():
        return int(text)
    x, y, z = (*map(int, re.split("[x,]", text)), 1, 1)[:3]
    return x, y, z


def _parse_seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError("expected a positive number of seconds")


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("expected a positive number")
    return int(text)


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"barcheck {version('barcheck')}", flush=True)
        parser.exit()


def _parse_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _parse_check_names(text: str) -> list[str]:
    if not (names := _parse_names(text)) or not set(names) <= {"all", "race", "barrier", "bounds"}:
        raise argparse.ArgumentTypeError("expected all, or some of race, barrier and bounds")
    return names


def _add_kernel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the kernel and its launch").add_argument
    add("--chip", help="the chip, such as gfx942, where the IR names none")
    add(
        "--workgroup-size", type=_parse_workgroup_size, metavar="SIZE", help="as 256 or 64x4x1, where the IR gives none"
    )
    add("--wave-size", type=int, choices=(32, 64), help="where the IR gives none (default: the chip's)")
    add("--lds-size", type=_parse_count, metavar="BYTES", help="of dynamic LDS, where the IR gives none")
    add("--kernel", metavar="NAME", help="check only this kernel")
    add("--stage", metavar="DUMP", help="of many dumps, this one: its number, PASS, before:PASS or after:PASS")
    add("--assume", action="append", default=[], metavar="FACT", help="such as 'arg2 %% 64 == 0', or noalias")
    add(
        "--checks",
        type=_parse_check_names,
        default="all",
        metavar="LIST",
        help="some of race, barrier and bounds (default: all)",
    )
    add(
        "--timeout",
        type=_parse_seconds,
        default=limits.DEFAULT_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="a kernel (default: %(default)g)",
    )
    add("--engine", choices=("auto", "smt"), default="auto", help="smt gives all to Z3; auto tries NumPy first")


def _add_batch_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", choices=("text", "json", "sarif"), default="text")
    add("-j", "--jobs", type=_parse_count, default=1, metavar="N", help="check this many files at once")
    add("--brief", action=argparse.BooleanOptionalAction, help="one line a kernel (default: with a directory)")


def _add_output_options(parser: argparse.ArgumentParser, default_format: str) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_FILE_HELP)
    add("-o", "--output", type=Path, metavar="OUT", help="write here, and only on success (default: standard output)")
    add(
        "--emit",
        choices=("rocdl", "mlir", "llvm-dialect", "llvm-ir", "asm"),
        default=default_format,
        help="rocdl lowers every barrier and hint, mlir none; the others need LLVM's tools (default: %(default)s)",
    )
    add("--sched-strategy", metavar="NAME", help="LLVM's scheduler, such as max-ilp or iterative-maxocc")
    add("--llvm-bin", type=Path, metavar="DIR", help="where mlir-opt, mlir-translate, opt and llc are (default: PATH)")
    add("--diff", action="store_true", help="print a unified diff instead of the text")
    add("--report", type=Path, metavar="FILE", help="write the summary as JSON")


def _add_verify_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=f"{_FILE_HELP}; or a directory")
    _add_batch_options(parser)
    add("--expect", action="store_true", help="succeed if each verdict is that of the file's EXPECT: comment")
    add("--all-stages", action="store_true", help="of many dumps, name the first that is faulty")
    add("--asm", type=Path, metavar="FILE", help="also check the compiler's assembly of these kernels")
    add("--emit-smt", type=Path, metavar="DIR", help="write each obligation there as SMT-LIB")


def _add_transform_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--safe", action="store_true", required=True, help="make only rewrites that are proved; there is no other way")
    add(
        "--rewrites",
        type=_parse_names,
        default="drop,weaken,split",
        metavar="LIST",
        help="%(default)s, or hints, setprio",
    )
    _add_output_options(parser, "rocdl")


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help=f"{_FILE_HELP}; or a directory")
    parser.add_argument("after", metavar="AFTER", nargs="?")
    parser.add_argument("--pass", dest="pass_name", metavar="NAME", help="check this pass, from one file of dumps")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _add_repair_arguments(parser: argparse.ArgumentParser) -> None:
    _add_output_options(parser, "mlir")


def _add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    parser.add_argument("--html", type=Path, metavar="OUT", help="also draw a run of the kernel, as one page")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _add_search_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="with none, it checks barcheck on generated kernels")
    add("--examples", type=_parse_count, default=200, metavar="N", help="how many to try (default: %(default)s)")
    add("--seed", type=int, metavar="N", help="repeat an earlier search (default: a new one)")
    _add_batch_options(parser)


class _Command(NamedTuple):
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    load_handler: Callable[[], Callable[[argparse.Namespace], int]]  # defers the lazy import until the command runs


_COMMANDS = {
    "verify": _Command("prove each kernel safe, or show the fault", _add_verify_arguments, lambda: verify.run),
    "transform": _Command("apply the proved rewrites", _add_transform_arguments, lambda: edit.run),
    "compare": _Command("did a change of barriers keep every ordering?", _add_compare_arguments, lambda: compare.run),
    "repair": _Command("add the barriers and waits that a racy kernel lacks", _add_repair_arguments, lambda: edit.run),
    "explain": _Command("say what each barrier is for", _add_explain_arguments, lambda: explain.run),
    "search": _Command("search for a counterexample with Hypothesis", _add_search_arguments, lambda: search.run),
}


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="barcheck",
        description="Proves the LDS barriers of AMD GPU kernels correct, or shows the race.",
        epilog="exit codes: 0 proved or done, 1 a fault with a witness, 2 bad input or call, 3 unknown",
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(name, help=command.summary, description=command.summary)
        command.add_arguments(subparser)
        _add_kernel_options(subparser)
    return parser


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _create_parser()
    options, remaining = parser.parse_known_args(arguments, argparse.Namespace(arguments=arguments))
    # argparse takes no more files once an option has come between them.
    if remaining and not any(argument.startswith("-") and argument != "-" for argument in remaining):
        if "files" in options:
            options.files, remaining = options.files + remaining, []
        elif options.command == "compare" and options.after is None:
            options.after, *remaining = remaining
    if remaining:
        parser.error(f"unrecognized arguments: {' '.join(remaining)}")
    if options.command == "compare" and (options.after is None) == (options.pass_name is None):
        parser.error("compare takes BEFORE and AFTER, or --pass NAME and one file of dumps")
    return options


def _prepare_streams() -> None:
    """Replaces each closed standard stream with `os.devnull`, and escapes characters that stdout cannot encode."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _report_failure(exit_code: int, message: str = "") -> int:
    with suppress(OSError):
        sys.stderr.write(message and f"barcheck: error: {message}\n")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would report it again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return exit_code


@raise_gc_threshold()
def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # NumPy would start a thread, with its memory, for each core, for linear algebra that is never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _prepare_streams()
    try:
        options = _parse_arguments(arguments)
        if not common.validate_outputs(options):
            return 2
        return _COMMANDS[options.command].load_handler()(options)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        return _report_failure(_EXIT_BROKEN_PIPE)
    except MemoryError:
        return _report_failure(2, "there is not enough memory")
    except OSError as error:
        return _report_failure(2, error.strerror or str(error))
    except ImportError as error:
        # Under a limit on memory, a library fails to load. The last line of `error` has the cause.
        return _report_failure(2, f"a library could not be loaded: {str(error).strip().splitlines()[-1]}")
    except Exception as error:
        return _report_failure(2, describe_internal_error(error))


def run() -> NoReturn:
    """The entry point. Freezing skips the garbage collection at exit, which would take longer than most proofs."""
    atexit.register(gc.freeze)
    sys.exit(main())

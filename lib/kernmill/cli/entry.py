"""From the command line's words, and the TOML file of --config, to settings; and from the run to an exit status."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
import threading
import tomllib
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from kernmill import __version__
from kernmill.cli.commands import COMMANDS
from kernmill.cli.options import OPTIONS, Settings, checked_keys
from kernmill.cli.run import Run, under_spark_submit
from kernmill.core.errors import InputError, KernmillAssumption, KernmillWarning, UnsureCommit
from kernmill.core.options import SWITCH, Option
from kernmill.core.progress import PlainLines, showing_progress
from kernmill.workflows.gates import Rejected
from kernmill.workflows.report import Report

DONE, FAILED, BAD_INPUT, REJECTED = range(4)
_JVM_SHUTDOWN_SECONDS = 5
_REPORT_ENDINGS = (".json", ".html")


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else [str(argument) for argument in arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    with Run(*_split_off_reports(arguments)) as run:
        status = _guarded(run.report, lambda: _execute(run, arguments))
        writing_status = _guarded(run.report, run.write_reports)
    return writing_status or status


def _execute(run: Run, arguments: Sequence[str]) -> None:
    settings = parse(arguments)
    run.report.add(command=settings.command)
    run.adopt(settings)
    from kernmill.core.threads import use_threads

    # spark-submit merges our standard error into standard output, where it would mix with predictions.
    prints_predictions = settings.command == "predict" and not settings.job.output
    quiet = settings.options.quiet or (prints_predictions and under_spark_submit())
    with (
        _plain_spark_errors(),
        _stopping_on_signals(),
        _reporting_warnings(run.report),
        showing_progress(not quiet, PlainLines),
        use_threads(settings.options.threads),
    ):
        COMMANDS[settings.command].execute(run, settings)


def _guarded(report: Report, action: Callable[[], None]) -> int:
    """The action's exit status. A failure is printed, and noted in the report."""
    try:
        action()
        return DONE
    except Rejected as error:
        status, message = REJECTED, str(error)
    except InputError as error:
        status, message = BAD_INPUT, str(error)
    except BrokenPipeError:  # the reader, such as head, has what it wanted; or spark-submit is gone
        report.add(status="failed", error="stopped, because the reader of its output closed the pipe.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        status, message = BAD_INPUT, f"{error}. Check the path and its permissions."
    except ChildProcessError as error:
        status, message = FAILED, str(error)
    except OSError as error:
        is_unsure = isinstance(error, UnsureCommit)
        state = "The model is either the old or the new one" if is_unsure else "Existing files are unchanged"
        status, message = FAILED, f"{error}. {state}; free space or mend the cause, and run again."
    except MemoryError:
        status, message = FAILED, "out of memory. Run it on Spark with --master, or on a machine with more memory."
    except KeyboardInterrupt as error:
        number = signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT
        status, message = 128 + number, f"stopped by {number.name}."
    except Exception as error:
        traceback.print_exc()
        status, message = FAILED, f"unexpected {type(error).__name__}: {error}"
    report.add(status="rejected" if status == REJECTED else "failed", error=message)
    with suppress(OSError):  # the report is still due when nobody reads the log any more
        print(f"{'rejected' if status == REJECTED else 'error'}: {message}", file=sys.stderr, flush=True)
    return status


def _is_from_spark(error: Exception) -> bool:
    """Without importing Spark, which a run may not need."""
    return type(error).__module__.startswith(("py4j", "pyspark"))


@contextmanager
def _plain_spark_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _is_from_spark(error):
            raise
        from kernmill.spark._jobs import plain_errors

        with plain_errors():
            raise


@contextmanager
def _reporting_warnings(report: Report) -> Iterator[None]:
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *origin: Any, **more: Any) -> None:
            if category is KernmillAssumption:
                report.assume(str(message))
            elif category is KernmillWarning:
                report.warn(str(message))
            else:
                show_others(message, category, *origin, **more)

        warnings.simplefilter("always", KernmillWarning)
        warnings.filterwarnings("ignore", module="pyspark")
        warnings.showwarning = show
        try:
            yield
        finally:
            with suppress(OSError):  # nobody reads the log any more
                report.show_assumptions()


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(*_: object) -> None:
        terminated.set()
        raise Terminated

    def follow_launcher(launcher: int) -> None:
        """A signal to spark-submit ends its JVM, and would leave this process working on alone."""
        while not finished.wait(0.5):
            if os.getppid() != launcher:
                os.kill(os.getpid(), signal.SIGTERM)
                return

    terminated, finished = threading.Event(), threading.Event()
    previous = signal.signal(signal.SIGTERM, terminate)
    if is_submitted := under_spark_submit():
        threading.Thread(target=follow_launcher, args=(os.getppid(),), daemon=True).start()
    try:
        yield
    except Exception as error:
        is_from_jvm = _is_from_spark(error) or isinstance(error, ConnectionError)
        # A JVM that is told to stop breaks its calls before it is gone. The signal also breaks a call that is waiting.
        if terminated.wait(_JVM_SHUTDOWN_SECONDS if is_submitted and is_from_jvm else 0):
            raise Terminated from None
        raise
    finally:
        finished.set()
        signal.signal(signal.SIGTERM, previous)


# Arguments


def parse(arguments: Sequence[str]) -> Settings:
    flags = vars(_parser().parse_args(_attach_negative_values(arguments)))
    name = flags.pop("command")
    command = COMMANDS[name]
    given = {key: OPTIONS[key].read(value) for key, value in flags.items() if value not in (None, [])}
    from_flags = frozenset(given)
    sections = {}
    if path := given.get("config"):
        table = _read_toml(path)
        sections = {title: table.pop(title) for title in command.sections if isinstance(table.get(title), dict)}
        # A file with sections belongs to one command. Any other may serve several, whose keys are then only checked.
        known = {key: OPTIONS[key] for key in flags} if command.sections else OPTIONS
        for key, value in checked_keys(table, known, path).items():
            if key in flags:
                given.setdefault(key, value)  # flags override the file
    for key in command.required:
        if key not in given:
            missing = key.upper() if key == command.positional else OPTIONS[key].flag
            raise InputError(f"{missing} is required. See 'kernmill {name} --help'.")
    for path in given.get("report", ()):
        if not path.endswith(_REPORT_ENDINGS):
            raise InputError(f"--report {path} must end in .json or .html.")
    return Settings(name, given, sections, from_flags)


def _read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}. Check the file.") from None


def _split_off_reports(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The reports asked for, even where the other arguments are wrong; and those others that may be paths."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--report", action="append", nargs="?", default=[])
    known, others = parser.parse_known_args(arguments)
    reports = [path for path in known.report if path and path.endswith(_REPORT_ENDINGS)]
    after_the_command = others[1:]
    return reports, [argument.split("=")[-1] for argument in after_the_command]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _parser() -> _Parser:
    parser = _Parser(prog="kernmill", description="Kernel classifiers for large data.", allow_abbrev=False)
    parser.epilog = "To start: kernmill train TABLE --label-col NAME --model model. Each command has its own --help."
    parser.add_argument("--version", action="version", version=f"kernmill {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        examples = "".join(f"\n  kernmill {name} {arguments}" for arguments in command.examples)
        positional = f" {command.positional.upper()}" if command.positional else ""
        subparser = commands.add_parser(
            name,
            help=command.help,
            usage=f"kernmill {name}{positional} [options]",
            description=f"{command.help}\n\nexamples:{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for title, entries in command.groups().items():
            group = subparser.add_argument_group(f"{title} options")
            for entry in entries:
                _add_argument(group, entry, is_positional=entry.name == command.positional)
    return parser


def _add_argument(group: argparse._ArgumentGroup, entry: Option, is_positional: bool) -> None:
    text = entry.help
    if entry.default not in (None, ()) and entry.kind is not SWITCH:
        text += f" Default: {entry.default}."
    if entry.methods:
        text += f" ({', '.join(entry.methods)})"
    text = text.replace("%", "%%")
    if is_positional:
        count = "*" if entry.kind.repeats else "?"
        group.add_argument(entry.name, nargs=count, metavar=entry.name.upper(), help=text)
    elif entry.kind is SWITCH:
        group.add_argument(entry.flag, dest=entry.name, action=argparse.BooleanOptionalAction, help=text)
    else:
        action = "append" if entry.kind.repeats else "store"
        group.add_argument(entry.flag, dest=entry.name, action=action, metavar=entry.kind.placeholder, help=text)


def _attach_negative_values(arguments: Sequence[str]) -> list[str]:
    """argparse takes a value such as -1=3 or -1e-3 for a flag, unless it is attached with =."""
    flags_with_values = {entry.flag for entry in OPTIONS.values() if entry.kind is not SWITCH}
    joined: list[str] = []
    for argument in arguments:
        starts_as_a_number = argument[:2].lstrip("-").isdigit()
        if joined and starts_as_a_number and joined[-1] in flags_with_values:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined

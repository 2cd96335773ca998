"""From arguments to an exit status."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from kernmill.cli.arguments import parse, split_off_reports
from kernmill.cli.commands import COMMANDS
from kernmill.cli.run import Run, under_spark_submit
from kernmill.core.errors import InputError, KernmillAssumption, KernmillWarning, UnsureCommit
from kernmill.core.progress import PlainLines, showing_progress
from kernmill.workflows.gates import Rejected
from kernmill.workflows.report import Report

DONE, FAILED, BAD_INPUT, REJECTED = range(4)
_JVM_SHUTDOWN_SECONDS = 5


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else [str(argument) for argument in arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    with Run(*split_off_reports(arguments)) as run:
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

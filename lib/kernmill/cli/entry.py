"""From arguments to an exit status."""

from __future__ import annotations

import importlib
import io
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kernmill.cli.console import listener_for
from kernmill.cli.run import Rejected, Run, under_spark_submit
from kernmill.cli.settings import COMMANDS, parse, report_paths
from kernmill.core import progress
from kernmill.core.errors import InputError, KernmillWarning

DONE, FAILED, BAD_INPUT, REJECTED = range(4)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else [str(argument) for argument in arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    with ExitStack() as resources:
        run = Run(*report_paths(arguments), resources)
        status = _guarded(run, lambda: _execute(run, arguments))
        return _guarded(run, run.write_reports) or status


def _execute(run: Run, arguments: Sequence[str]) -> None:
    run.configure(parse(arguments))
    from kernmill.core.threads import use_threads

    module, function = COMMANDS[run.settings.command].function.split(":")
    # spark-submit merges our standard error into standard output, where it would mix with predictions.
    crowded = under_spark_submit() and function == "predict" and not run.job.output
    with (
        _stopping_on_signals(),
        _reporting_warnings(run),
        progress.listening(listener_for(run.options.quiet or crowded)),
    ):
        command = getattr(importlib.import_module(f"kernmill.cli.{module}"), function)
        with use_threads(run.options.threads):
            command(run)


def _guarded(run: Run, action: Any) -> int:
    try:
        action()
        return DONE
    except Rejected as error:
        status, message = REJECTED, str(error)
    except InputError as error:
        status, message = BAD_INPUT, str(error)
    except BrokenPipeError:  # the reader, such as head, has what it wanted; or spark-submit is gone
        run.report |= {"status": "failed", "error": "stopped, because the reader of its output closed the pipe."}
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        status, message = BAD_INPUT, f"{error}. Check the path and its permissions."
    except OSError as error:
        status, message = (
            FAILED,
            f"{error}. Nothing was replaced by a part; free space or mend the cause, and run again.",
        )
    except KeyboardInterrupt as error:
        number = signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT
        status, message = 128 + number, f"stopped by {number.name}."
    except Exception as error:
        traceback.print_exc()
        status, message = FAILED, f"unexpected {type(error).__name__}: {error}"
    run.report |= {"status": "rejected" if status == REJECTED else "failed", "error": message}
    with suppress(OSError):  # the report is still due when nobody reads the log any more
        print(f"{'rejected' if status == REJECTED else 'error'}: {message}", file=sys.stderr, flush=True)
    return status


@contextmanager
def _reporting_warnings(run: Run) -> Iterator[None]:
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Any, category: type[Warning], *place: Any) -> None:
            run.warn(str(message)) if category is KernmillWarning else show_others(message, category, *place)

        warnings.simplefilter("always", KernmillWarning)
        warnings.filterwarnings("ignore", module="pyspark")
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(*_: object) -> None:
        raise Terminated

    def follow_launcher(launcher: int) -> None:
        """A signal to spark-submit ends its JVM, and would leave this process working on alone."""
        while not finished.wait(0.5):
            if os.getppid() != launcher:
                os.kill(os.getpid(), signal.SIGTERM)
                return

    previous, finished = signal.signal(signal.SIGTERM, terminate), threading.Event()
    if under_spark_submit():
        threading.Thread(target=follow_launcher, args=(os.getppid(),), daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        signal.signal(signal.SIGTERM, previous)

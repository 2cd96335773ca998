"""A standalone Spark cluster on loopback, started from the pip package, and watching its processes."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

from common import ROOT, services

HOME = Path(pyspark.__file__).parent
ENVIRONMENT = {"SPARK_HOME": str(HOME), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
ENVIRONMENT |= {"SPARK_DAEMON_MEMORY": "256m", "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
# Runs a command with an empty folder mounted over the one that is named first.
HIDING = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"')

# The daemons have process groups of their own, so they outlive a script that is ended without unwinding.
signal.signal(signal.SIGTERM, signal.default_int_handler)


def started(command, log, cwd=None, **environment):
    return services.running(command, log, cwd=cwd, env=os.environ | ENVIRONMENT | environment)


def in_process(folder, *arguments):
    with started([sys.executable, "-m", "kernmill", *arguments], folder / "local.log") as process:
        assert process.wait() == 0, (folder / "local.log").read_text()


class Cluster:
    """A master and two workers of one core and 1 GB each.

    The driver works, and keeps its temporary files, in `driver_folder`. Workers that are `apart` cannot see it.
    """

    def __init__(self, folder, stack: ExitStack, apart=False):
        (port,) = services.free_ports(1)
        self.url, self.folder, self.driver_folder = f"spark://127.0.0.1:{port}", folder, folder / "driver"
        self.driver_folder.mkdir()
        self.settings = {"driver.maxResultSize": "64m", "ui.enabled": "false", "local.dir": self.driver_folder}
        self.settings |= {"scheduler.minRegisteredResourcesRatio": 1, "log.level": "WARN"}
        daemon, shared = HOME / "bin/spark-class", ("--host", "127.0.0.1", "--webui-port", 0)
        master = [daemon, "org.apache.spark.deploy.master.Master", *shared, "--port", port]
        stack.enter_context(started(master, folder / "master.log"))
        services.wait_until(lambda: "ALIVE" in (folder / "master.log").read_text())
        self.workers = []
        for number in (1, 2):
            worker = [*HIDING, self.driver_folder] if apart else []
            worker += [daemon, "org.apache.spark.deploy.worker.Worker", *shared, "--cores", 1, "--memory", "1g"]
            worker += ["--work-dir", folder / f"work-{number}", self.url]
            own = started(worker, folder / f"worker-{number}.log", SPARK_LOCAL_DIRS=str(folder / f"disk-{number}"))
            self.workers.append(psutil.Process(stack.enter_context(own).pid))
        services.wait_until(lambda: (folder / "master.log").read_text().count("Registering worker") == 2)

    def pin_workers(self):
        """Holds each worker's executors to a core of their own, so that a lone one cannot borrow the idle core."""
        for worker, core in zip(self.workers, sorted(os.sched_getaffinity(0)), strict=False):
            for process in (worker, *worker.children(recursive=True)):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, {core})

    def submit(self, job, *arguments, executors=2):
        options = ["--master", self.url, "--driver-memory", "1g", "--executor-memory", "1g"]
        for key, value in (self.settings | {"cores.max": executors}).items():
            options += ["--conf", f"spark.{key}={value}"]
        command = [HOME / "bin/spark-submit", *options, ROOT / "jobs" / f"{job}.py", *arguments]
        return started(command, self.folder / "job.log", self.driver_folder, TMPDIR=str(self.driver_folder))

    def log(self):
        return (self.folder / "job.log").read_text(errors="replace")

    def run(self, job, *arguments, **options):
        """Returns the peak resident MiB of the driver's Python and of the largest Python worker."""
        with self.submit(job, *arguments, **options) as process:
            with python_peak([psutil.Process(process.pid)]) as driver, python_peak(self.workers) as worker:
                process.wait()
            if process.returncode:
                raise RuntimeError(self.log()[-4000:])
        return driver[0], worker[0]

    def run_with_an_executor_killed(self, after, job, *arguments):
        """Kills one executor once the log shows `after` and one of its Python workers is computing."""
        with self.submit(job, *arguments) as process:
            services.wait_until(lambda: after in self.log() or process.poll() is not None, 600)
            assert process.poll() is None, self.log()[-4000:]
            executor = max(self.workers[0].children(), key=psutil.Process.create_time)  # the last job's may linger
            services.wait_until(lambda: any(own.status() == "running" for own in executor.children(recursive=True)))
            executor.kill()
            assert process.wait() == 0 and "Lost executor" in self.log(), self.log()[-4000:]


@contextmanager
def _sampling(look):
    finished = threading.Event()

    def watch():
        while not finished.wait(0.2):
            with suppress(psutil.Error):
                look()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@contextmanager
def python_peak(roots, roots_too=True, children=True):
    """Yields a list whose one item is the largest resident MiB yet of any Python process under the roots."""
    peak = [0]

    def look():
        family = [process for root in roots * children for process in root.children(recursive=True)]
        family += roots * roots_too
        peak[0] = max([peak[0], *(own.memory_info().rss >> 20 for own in family if "python" in own.name())])

    with _sampling(look):
        yield peak


@contextmanager
def traffic(root):
    """Yields the bytes sent and received yet on each TCP connection of a process and its children, as Linux counts."""
    totals = {}

    def look():
        family = {own.pid for own in (root, *root.children(recursive=True))}
        listing = subprocess.run(["ss", "-tinpHO"], capture_output=True, text=True, check=True).stdout
        for line in listing.splitlines():
            if family & set(map(int, re.findall(r"pid=(\d+)", line))):
                totals[tuple(line.split()[3:5])] = sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", line)))

    with _sampling(look):
        yield totals

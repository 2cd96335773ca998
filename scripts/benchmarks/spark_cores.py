"""The jobs of a fit on Spark, and its estimated gain from many cores.

The work runs on a stand-in for Spark in this process, which pickles what Spark would and times each task. The estimate
puts each stage's tasks on N cores, and adds the driver's work and the fixed costs that a real local session shows.
It leaves out reading the input, the network, and slow or lost executors.
"""

import heapq
import itertools
import math
import pickle
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
import psutil
from pyspark import cloudpickle
from sklearn.preprocessing import MinMaxScaler

import schedule
from common import table, timed
from kernmill.core.threads import use_threads
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import as_matrix
from kernmill.data.synthetic import sphere, waves
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.task import Task
from kernmill.spark._engine import engine_for
from kernmill.spark._frames import no_items
from kernmill.spark._jobs import JobPartitions
from kernmill.spark._partitions import BROADCAST_FROM
from kernmill.spark._session import spark_session
from kernmill.spark._tasks import flat_mapping
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.train import train

CORES, DRIVER_CORES, STATED_ROWS = 128, 8, 10_000_000


def counted_jobs(spark, work):
    context, group = spark.sparkContext, str(uuid.uuid4())
    context.setJobGroup(group, "counted")
    work()
    context._jsc.sc().listenerBus().waitUntilEmpty()
    return len(context.statusTracker().getJobIdsForGroup(group))


def jobs(data, scratch, rows=300_000):
    """Of `kernmill train` on a Parquet file, from reading it to storing the model."""
    X, y, _ = waves(rows, 6)
    frame = pd.DataFrame(X).add_prefix("x").assign(day=np.arange(rows) * 1000 // rows, label=y)
    frame.to_parquet(path := scratch / "jobs.parquet")
    lines = []
    with spark_session("local[2]", submitted=False) as spark, use_threads(None):
        runtime = Runtime(engine_for(spark))
        for name, time_col in (("No options", None), ("`--time-col`", "day")):
            source = Source(str(path), ReadOptions(time_col=time_col))
            lines.append([name, counted_jobs(spark, partial(train, runtime, source, str(scratch / "m"), Request()))])
    return table([f"Training on {rows:,} rows", "Jobs"], lines)


@dataclass
class TaskRecord:
    seconds: float = 0.0
    nbytes: int = 0  # that pass between Python and the JVM
    workers: int = 1  # one more for each cache that it fills
    reads_rows: bool = False  # so it grows with them


@dataclass
class Stage:
    tasks: list
    is_repeated: bool = False  # it takes a shuffle of all the rows, so more rows give it more tasks


@dataclass
class Record:
    cores: int
    row_bytes: int = 0
    jobs: list = field(default_factory=list)  # of stages
    broadcasts: list = field(default_factory=list)  # their bytes
    task: TaskRecord = field(default_factory=TaskRecord)  # the one that is running
    worker: int = 0  # that runs it
    is_merging: bool = False
    driver: list = field(default_factory=list)  # its stretches
    executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))  # keeps off the driver's clock

    def packed(self, items):
        content = [pickle.dumps(item, 5) for item in items]
        self.task.nbytes += sum(map(len, content))
        return content

    def unpacked(self, content):
        self.task.nbytes += sum(map(len, content))
        return map(pickle.loads, content)

    def run_stage(self, parts, numbers, work):
        def run(number):
            self.task, self.worker, started = TaskRecord(), number % self.cores, time.thread_time()
            result = work(number, parts.items_of(number))
            self.task.seconds = time.thread_time() - started
            return self.task, result

        is_repeated = parts.prepare()
        done = list(self.executor.map(run, numbers))
        self.jobs[-1].append(Stage([task for task, _ in done], is_repeated))
        return [result for _, result in done]


class Recorded(JobPartitions):
    """`prepare` runs the earlier stages, and says whether they have shuffled all the rows."""

    def __init__(self, record, count, items_of, parents=(), prepare=None):
        super().__init__(parents)
        self.record, self.count, self.items_of = record, count, items_of
        self.prepare = prepare or (lambda: any([parent.prepare() for parent in parents]))  # noqa: C419  (all must run)

    @staticmethod
    def of_rows(record, blocks):
        """As if they had been read and cached."""
        content = record.packed(blocks)
        record.row_bytes, count = sum(map(len, content)), min(record.cores, len(blocks))

        def items_of(task):
            record.task.reads_rows = True
            return record.unpacked(content[task * len(content) // count : (task + 1) * len(content) // count])

        return Recorded(record, count, items_of)

    @property
    def cores(self):
        return self.record.cores

    def _numbers(self, tasks):
        return Recorded(self.record, tasks, lambda task: [task])

    def _task_count(self):
        return self.count

    def _then(self, step):
        return Recorded(self.record, self.count, lambda task: step(task, self.items_of(task)), [self])

    def _shuffled(self, address, tasks):
        record, is_merge, arrived = self.record, self.record.is_merging, [[] for _ in range(tasks)]

        def send(task, items):
            for target, item in address(task, items):
                arrived[target] += record.packed([item])

        @cache
        def prepare():
            record.run_stage(self, range(self.count), send)
            return not is_merge and 2 * sum(len(item) for own in arrived for item in own) > record.row_bytes

        return Recorded(record, tasks, lambda task: record.unpacked(arrived[task]), [self], prepare)

    def _union(self, other):
        def items_of(task):
            return self.items_of(task) if task < self.count else other.items_of(task - self.count)

        return Recorded(self.record, self.count + other.count, items_of, [self, other])

    def _pairs(self, others, shares):
        raise NotImplementedError

    def _fetch(self, span=None):
        (first, last), record = span or ((0, 0), (self.count - 1, math.inf)), self.record

        def wanted(task, items):
            return record.packed(item for index, item in enumerate(items) if first <= (task, index) <= last)

        record.jobs.append([])
        results = record.run_stage(self, range(first[0], last[0] + 1), wanted)
        return [pickle.loads(item) for own in results for item in own]

    def fold(self, merge, title=None):
        self.record.is_merging = True
        try:
            return super().fold(merge, title)
        finally:
            self.record.is_merging = False

    def flat_map(self, function):
        payload = cloudpickle.dumps(function, 5)
        if len(payload) < BROADCAST_FROM:
            return self._then(flat_mapping(partial(pickle.loads, payload)))
        record, of_worker = self.record, cache(lambda _: pickle.loads(payload))  # with what it has prepared
        record.broadcasts.append(len(payload))
        return self._then(flat_mapping(lambda: of_worker(record.worker)))

    def cache(self, title=None):
        record, kept = self.record, {}

        def items_of(task):
            if task not in kept:
                kept[task] = record.packed(self.items_of(task)), record.task.reads_rows
                record.task.workers += 1
            content, reads_rows = kept[task]
            record.task.reads_rows |= reads_rows
            return record.unpacked(content)

        return Recorded(record, self.count, items_of, [self])


@dataclass(frozen=True)
class Costs:
    """In seconds."""

    job: float
    stage: float  # each further one
    task: float
    broadcast: float
    byte: float

    @staticmethod
    def measured(spark):
        engine, megabyte = no_items(spark), np.random.default_rng(0).bytes(1 << 20)

        def seconds(work):
            return float(np.median([timed(work)[0] for _ in range(9)]))

        def of_pass(parts):
            return seconds(lambda: parts.map(len).collect())

        few, many = (engine.spread([b""] * count).cache() for count in (2, 22))
        large = few.flat_map(lambda _: (np.zeros(1 << 22, np.uint8) for _ in range(16))).cache()
        of_pass(large)  # starts the workers
        plain = of_pass(few)
        task = max(of_pass(many) - plain, 0) / 10
        stage = seconds(lambda: few.map(lambda _: (0, 0)).group(2).collect()) - plain - task
        broadcast = seconds(lambda: few.map(lambda _: len(megabyte)).collect()) - plain
        byte = (of_pass(large) - plain) / (64 << 20)
        return Costs(*np.maximum([plain - task, stage, task, broadcast, byte], 0))


def estimate(record, costs, cores, driver_cores, growth=1):
    """The seconds that go to each part. The driver's work is that of samples, so it does not grow with the rows."""
    parts = Counter(driver=schedule.estimate(record.driver, driver_cores)[0])
    parts["fixed"] = sum(costs.broadcast + costs.byte * size for size in record.broadcasts)
    for stages in record.jobs:
        parts["fixed"] += costs.job + costs.stage * (len(stages) - 1)
        for stage in stages:
            ends = [(0.0, 0.0)] * cores  # when each core is free, and how much of that was the fixed cost of tasks
            for task in stage.tasks * (growth if stage.is_repeated else 1):
                own = (task.seconds + costs.byte * task.nbytes) * (growth if task.reads_rows else 1)
                (end, fixed), start = ends[0], costs.task * task.workers
                heapq.heapreplace(ends, (end + start + own, fixed + start))
            end, fixed = max(ends)
            parts.update(tasks=end - fixed, fixed=fixed)
    return parts


def as_blocks(X, y, partitions):
    X, count = as_matrix(X), partitions * math.ceil(4 * X.size / BLOCK_BYTES / partitions)
    spans = itertools.pairwise(np.linspace(0, len(y), count + 1).astype(int))
    return [
        Block(np.arange(first, stop), X[first:stop], Labels((0, 1), 1 * (y[first:stop] > 0))) for first, stop in spans
    ]


def recorded(case, X, y, cores):
    record = Record(cores)
    work = case(Recorded.of_rows(record, as_blocks(X, y, cores)))
    record.jobs, record.broadcasts = [], []

    def on_driver(threads):
        with use_threads(threads):
            work()

    record.driver, _ = schedule.recorded(on_driver)
    record.executor.shutdown()
    return record


def on_spark(case, X, y, spark):
    """The work, after a first run: few rows would not load all the code that the workers need."""
    rows = no_items(spark).spread(as_blocks(X, y, 2), 2).cache()
    rows.map(len).collect()
    work = case(rows)
    work()
    return work


def fitting(**options):
    """A case takes the rows, and gives the work that is measured."""
    return lambda rows: partial(fit_model, rows, Request(**options), Task(is_table=True))


def sml_scoring(queries, rows):
    model = fit_model(rows, Request(method="sml", gamma=8, scale="none"), Task())
    asked = rows.spread(as_blocks(*queries, 1)).cache()
    for filled in (model.rows, asked):
        filled.map(len).collect()
    return lambda: [wave.map(len).collect() for wave in model.score(asked, broadcast_limit=0)]


def clocked(work):
    """The mean seconds of runs that fill a few, by the clock and on the processor, with the JVM and its workers."""

    def worked():
        return sum(sum(own.cpu_times()[:4]) for own in (psutil.Process(), *psutil.Process().children(recursive=True)))

    before, times = worked(), []
    with use_threads(2):
        while sum(times) < 4:
            times.append(timed(work)[0])
    return np.mean(times), (worked() - before) / len(times)


def line(name, case, X, y, growth, spark, rounds=3):
    """A shared machine's speed drifts, and the JVM gets faster. So the record, the costs and the clock take turns."""
    recorded(case, X[:: 1 + len(y) // 8000], y[:: 1 + len(y) // 8000], 2)  # to load the code
    with use_threads(2):
        work, turns = on_spark(case, X, y, spark), []
    for _ in range(rounds):
        on_two, costs = recorded(case, X, y, 2), Costs.measured(spark)
        clock, worked = clocked(work)
        alone, two, one = (estimate(on_two, costs, *own).total() for own in ((1, 1), (2, 2), (1, 1, growth)))
        turns.append((two, worked / alone, two * worked / alone, clock, one))
    on_many, (plain, inflation, two, clock, one) = recorded(case, X, y, CORES), np.median(turns, axis=0)
    many = estimate(on_many, costs, CORES, DRIVER_CORES, growth)
    of_two = f"{plain:.3g} s", f"{inflation:.2f}×", f"**{two:.3g} s**", f"**{clock:.3g} s**"
    shares = "; ".join(f"{many[part]:.1f}" for part in ("tasks", "driver", "fixed"))
    of_many = len(on_many.jobs), f"{one:.3g} s", f"{many.total():.3g} s", shares, f"**{one / many.total():.0f}**"
    print(name, np.round(turns, 3).tolist(), flush=True)
    return [name, f"{len(y):,}", *of_two], [name, f"{len(y) * growth:,}", *of_many]


def cases(data, rows):
    growth = STATED_ROWS // rows
    yield "`gp`", fitting(), *waves(rows, 10)[:2], growth
    yield "`ss-kmdr`", fitting(method="ss-kmdr", C=1, gamma=1), *sphere(rows, 10), growth
    yield "SML, scoring 20,000 rows", partial(sml_scoring, sphere(20_000, 10, seed=1)), *sphere(rows, 10), growth
    if data:
        covtype = pd.read_csv(f"{data}/covtype/train.csv.gz").to_numpy()[:rows]
        X, y = MinMaxScaler().fit_transform(covtype[:, :-1]), 1 * (covtype[:, -1] == 2)
        yield "Exact SVM, covtype", fitting(method="svm", C=32, gamma=32, max_support_vectors=len(y)), X, y, 1


def gains(data, scratch, rows=500_000):
    with spark_session("local[2]", submitted=False) as spark:
        checks, lines = zip(*(line(*case, spark) for case in cases(data, rows)), strict=True)
        costs = Costs.measured(spark)
    of_checks = ["On `local[2]`", "Rows", "Estimate", "Work inflation", "Estimate with that", "Clock"]
    header = ["Estimated", "Rows", "Jobs", "One core", f"{CORES} cores", "Of that: tasks; driver; fixed costs", "Gain"]
    return (
        f"{table(of_checks, checks)}\n\n{table(header, lines)}\n\nThe first table has the medians of three turns. "
        "The second scales the work of the tasks that read the rows, allows for no inflation, and gives the driver "
        f"{DRIVER_CORES} cores beside the {CORES}. A job costs {1000 * costs.job:.0f} ms, a further stage "
        f"{1000 * costs.stage:.0f} ms, a task {1000 * costs.task:.0f} ms, a broadcast {1000 * costs.broadcast:.0f} ms, "
        f"and a MiB through the JVM {1000 * costs.byte * 2**20:.1f} ms."
    )

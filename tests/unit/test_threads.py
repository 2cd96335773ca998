"""The one pool: order, nesting, errors, and that the number of threads changes no model."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernmill.core.errors import assume, recording_assumptions
from kernmill.core.threads import parallel_each, parallel_map, stop_if_abandoned, use_threads
from kernmill.data.synthetic import checkerboard, waves
from kernmill.sklearn import KernelClassifier, KernelRegressor


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr("kernmill.core.threads._usable_cores", lambda: 16)


def nested_sums(depth, number=1):
    if not depth:
        return [number]
    return [leaf for part in parallel_map(lambda i: nested_sums(depth - 1, 5 * number + i), range(5)) for leaf in part]


@pytest.mark.parametrize("count", [2, 3, 16])
def test_nested_results_come_in_order_for_several_callers_at_once(count):
    def caller(_):
        with use_threads(count):
            return nested_sums(4)

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(caller, range(6))) == [list(range(625, 1250))] * 6


def test_nested_work_gets_the_idle_threads_and_no_more():
    together, names = threading.Barrier(4, timeout=30), set()

    def leaf(_):
        names.add(threading.current_thread().name)
        together.wait()  # it breaks unless four leaves run at once

    with use_threads(4):
        parallel_each(lambda _: parallel_each(leaf, range(2)), range(2))
    assert len(names) == 4


def test_no_more_threads_run_than_there_are_cores(monkeypatch):
    monkeypatch.setattr("kernmill.core.threads._usable_cores", lambda: 3)
    with use_threads(16):
        names = set(parallel_map(lambda _: time.sleep(0.002) or threading.current_thread().name, range(60)))
    assert len(names) <= 3


def test_the_first_error_is_raised_and_stops_the_tasks_within_others():
    started, stopped = threading.Event(), threading.Event()

    def until_abandoned(_):
        started.set()
        try:
            while not stopped.wait(0.001):
                stop_if_abandoned()
        finally:
            stopped.set()

    def task(number):
        if number:
            return parallel_each(until_abandoned, range(2))
        assert started.wait(30)
        raise KeyError(number)

    with use_threads(3), pytest.raises(KeyError, match="0"):
        parallel_each(task, range(2))
    assert stopped.wait(30)


def test_a_task_records_its_assumptions_for_its_caller():
    with use_threads(2), recording_assumptions() as record, warnings.catch_warnings(action="ignore"):
        parallel_each(assume, list("abcdef"))
    assert sorted(record) == list("abcdef")


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (KernelClassifier, {"centres": 300, "cell_size": 200}),
        (KernelClassifier, {"method": "logistic", "centres": 300}),
        (KernelClassifier, {"method": "cells", "cell_size": 300}),
        (KernelRegressor, {"effort": "quick"}),
    ],
    ids=["gp", "logistic", "cells", "numbers"],
)
def test_one_two_and_sixteen_threads_give_the_very_same_model(estimator, options):
    X, y = checkerboard(5000, 6) if estimator is KernelClassifier else waves(5000, 3)[::2]
    models = [estimator(threads=count, **options).fit(X, y) for count in (1, 2, 16)]
    first, *others = (getattr(model, "decision_function", model.predict)(X) for model in models)
    for other in others:
        np.testing.assert_array_equal(other, first)

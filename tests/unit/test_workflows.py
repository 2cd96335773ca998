"""The workflows as function calls: no arguments to parse, nothing printed, and the results returned or reported."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from sklearn.metrics import accuracy_score

import kernmill
from kernmill.core.errors import InputError
from kernmill.data.synthetic import sphere
from kernmill.workflows.evaluating import evaluate
from kernmill.workflows.gates import Rejected, parse_requirements
from kernmill.workflows.pipeline import rollback, run_pipeline
from kernmill.workflows.pipeline_plan import Gate, Plan, Score
from kernmill.workflows.predicting import predict
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.streaming import Stream, StreamTotals, learn_from_stream
from kernmill.workflows.train import train
from support import read_jsonl, write_libsvm

SVM = Request(C=1, gamma=1)
X, Y = sphere(600, 3)
DATA = Source("data.svm")


@pytest.fixture(autouse=True)
def silently_in_its_own_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_libsvm(DATA.name, X, Y)
    yield
    assert capsys.readouterr() == ("", "")


def test_the_pipeline_publishes_scores_and_reports_what_it_did():
    def run(plan):
        runtime = Runtime()
        return run_pipeline(runtime, plan), runtime.report.as_json() | {"seconds": None, "date": None}

    plan = Plan("monday", DATA, "model", SVM, score=Score(data=DATA.name, output="scores.jsonl"))
    is_new, first = run(plan)
    assert is_new and (first["model_version"], first["scored_rows"]) == ("monday", 600) and "live_metrics" not in first
    assert first["metrics"]["accuracy"] > 0.85
    assert [row["prediction"] for row in read_jsonl("scores.jsonl")] == kernmill.load("model").predict(X).tolist()

    assert run(plan) == (False, first)
    assert run(replace(plan, run_id="tuesday"))[1]["live_metrics"] == first["metrics"]
    assert rollback(Runtime(), "model") == "monday"


def test_a_rejected_pipeline_stores_nothing():
    with pytest.raises(Rejected, match=r"accuracy is 0\.\d+, not > 1"):
        run_pipeline(Runtime(), Plan("monday", DATA, "model", SVM, gate=Gate(require=("accuracy>1",))))
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"run_id": "a/b"}, "becomes a file name"),
        ({"score": Score(data="new.svm")}, "both data and output"),
        ({"gate": Gate(require=("acuracy>1",))}, "no metric 'acuracy'"),
    ],
)
def test_a_plan_is_checked_when_it_is_made(fields, words):
    with pytest.raises(InputError, match=words):
        replace(Plan("monday", DATA, "model"), **fields)


def test_train_evaluate_and_predict_agree_with_the_stored_model():
    evaluation = train(Runtime(), DATA, "model", SVM, test=DATA)
    accuracy = accuracy_score(Y, kernmill.load("model").predict(X))
    assert evaluation.metrics()["accuracy"] == accuracy
    assert evaluate(Runtime(), DATA, "model").metrics()["accuracy"] == accuracy
    assert predict(Runtime(), DATA, "model", "scores.jsonl") == len(read_jsonl("scores.jsonl")) == 600


def test_training_refuses_to_overwrite_its_input_or_to_pass_over_a_requirement():
    with pytest.raises(InputError, match="overlaps"):
        train(Runtime(), DATA, ".", SVM)
    with pytest.raises(InputError, match="Add --test"):
        train(Runtime(), DATA, "model", SVM, requirements=parse_requirements(["accuracy>0"]))
    assert not Path("model").exists()


def test_a_batch_that_comes_twice_is_learned_once():
    runtime = Runtime()
    read = partial(DATA.read_all, runtime.engine)
    batches = [SimpleNamespace(stream_id="s", number=number, read=read) for number in (0, 1, 1)]
    stated = {"gamma": 1}
    totals = learn_from_stream(runtime, Stream(DATA, "checkpoint", batches), "model", Request(**stated))
    assert totals == StreamTotals(batches=3, rows=1200)
    assert stated == {"gamma": 1}

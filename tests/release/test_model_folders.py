"""Model folders that each release's commands wrote go on working."""

import json
import os

import pytest

import kernmill
from release.usage import (
    PIPELINE,
    RELEASES,
    answers,
    assert_holds,
    assert_same_answers,
    field_paths,
    first_predictions,
    folder_of,
    recorded,
    scored,
)

VERSIONS = ["before-2026-03-01", "2026-03-01", "2026-03-02"]
TABLES = [(release, name) for release in RELEASES[1:] for name in recorded(release, "tables")]  # the first has none
FOLDERS = [(release, name) for release in RELEASES[2:] for name in recorded(release, "folders")]


@pytest.fixture
def published(release, stored):
    return recorded(release, "published")


@pytest.fixture
def streamed(release, stored):
    return recorded(release, "streamed")


def assert_live(published, version):
    assert_same_answers(answers(kernmill.load("published"), "table"), published["versions"][version])


def streams_in(folder):
    return json.loads((folder / "manifest.json").read_text(encoding="utf-8"))["streams"]


@pytest.fixture
def nightly(cli, workplace):
    (workplace / "nightly.toml").write_text('data = "table.csv"' + PIPELINE.format(model="published"))
    return lambda run_id: cli("pipeline", "--config", "nightly.toml", "--run-id", run_id).report


@pytest.mark.parametrize(("release", "name"), TABLES)
def test_a_model_of_a_raw_table_reads_and_scores_its_file_as_recorded(release, name, cli, workplace):
    expected, model = recorded(release, "tables")[name], folder_of(release) / "tables" / name
    assert_holds(scored(lambda *line: cli(*line).report, model, expected["data"]), expected["scored"])


@pytest.mark.parametrize(("release", "name"), FOLDERS)
def test_a_model_of_each_kind_scores_every_kind_of_column_as_recorded(release, name, cli, workplace):
    model = folder_of(release) / "folders" / name
    found = first_predictions(lambda *line: cli(*line).report, model, "every-kind.parquet")
    assert_holds(found, recorded(release, "folders")[name])


def test_a_pipeline_folder_rolls_back_through_its_versions(cli, published):
    assert cli("inspect", "published").report["versions"] == VERSIONS
    assert_live(published, VERSIONS[-1])
    for version in reversed(VERSIONS[:-1]):
        assert cli("rollback", "--model", "published").report["model_version"] == version
        assert_live(published, version)
    cli("rollback", "--model", "published", "--to", VERSIONS[-1])
    assert_live(published, VERSIONS[-1])


def test_a_pipeline_folder_takes_a_new_version(cli, nightly, published):
    report = nightly("2026-03-03")
    assert report["model_version"] == "2026-03-03"
    live = {name: report["live_metrics"][name] for name in published["last_metrics"]}
    assert live == pytest.approx(published["last_metrics"])  # so the same rows are held out
    assert cli("inspect", "published").report["versions"] == [*VERSIONS, "2026-03-03"]
    cli("rollback", "--model", "published")
    assert_live(published, VERSIONS[-1])


def test_a_run_that_the_release_finished_is_not_repeated(nightly, published, workplace):
    manifest = (workplace / "published/manifest.json").read_bytes()
    report = nightly(VERSIONS[-1])
    assert report["metrics"] == published["last_metrics"]
    assert (workplace / "published/manifest.json").read_bytes() == manifest
    assert not list(workplace.glob("scores-*"))


def test_a_streams_model_takes_an_update_and_keeps_its_place(cli, streamed, workplace):
    assert_same_answers(answers(kernmill.load("streamed"), "sets"), streamed["answers"])
    assert cli("update", "sets.svm", "--model", "streamed").report["model_rows"] == 160
    assert_same_answers(answers(kernmill.load("streamed"), "sets"), streamed["after_update"])
    assert streams_in(workplace / "streamed") == streamed["streams"]


def test_a_stream_goes_on_after_the_batches_that_the_release_learned(cli, on_spark, streamed, workplace):
    """The checkpoint has the stream's id and no commits, so Spark offers the learned batches again."""
    ((stream_id, last_batch),) = streamed["streams"].items()
    (workplace / "checkpoint").mkdir()
    (workplace / "checkpoint/metadata").write_text(json.dumps({"id": stream_id}))
    (workplace / "incoming").mkdir()
    for number in range(last_batch + 2):
        file = workplace / f"incoming/{number}.svm"
        file.write_text((workplace / "sets.svm").read_text())
        os.utime(file, (1e9 + number, 1e9 + number))
    places = (workplace / "incoming", "--model", workplace / "streamed", "--checkpoint", workplace / "checkpoint")
    report = cli("stream", *places, "--once", "--files-per-batch", 1, *on_spark).report
    assert (report["batches"], report["rows"]) == (last_batch + 2, 80)
    assert set(streamed["fields"]) <= field_paths(report)
    assert streams_in(workplace / "streamed") == {stream_id: last_batch + 1}
    assert_same_answers(answers(kernmill.load("streamed"), "sets"), streamed["after_update"])

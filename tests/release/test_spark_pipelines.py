"""Spark ML pipelines that each release saved go on working."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel

import kernmill.spark
from release.usage import plain, recorded, spark_frame, stage_params, transformed


@pytest.fixture
def saved(release):
    return recorded(release, "spark")


@pytest.fixture
def frame(spark, saved):
    return spark_frame(spark, saved.get("data", "table"))


def assert_transforms_as_recorded(model, frame, saved):
    columns = transformed(model, frame)
    for name, expected in saved["columns"].items():
        assert columns[name]["type"] == expected["type"]
        if expected["type"] in ("vector", "double"):
            np.testing.assert_allclose(columns[name]["values"], expected["values"], rtol=1e-3, atol=2e-4)
        else:
            assert columns[name]["values"] == expected["values"]


def test_a_saved_pipeline_model_transforms_as_recorded_and_can_be_saved_again(saved, frame, stored):
    model = PipelineModel.load(str(stored / "spark-pipeline-model"))
    classes = [getattr(kernmill.spark, f"{params['class']}Model") for params in saved["params"]]
    assert [type(stage) for stage in model.stages] == classes
    for stage, expected in zip(model.stages, saved["stages"], strict=True):
        if "labels" in expected:
            assert stage.labels == expected["labels"]
        assert set(expected["details"]) <= set(stage.details)
        assert set(expected["resolved_params"]) <= set(stage.resolved_params)
    assert_transforms_as_recorded(model, frame, saved)
    model.save(str(stored / "again"))
    assert_transforms_as_recorded(PipelineModel.load(str(stored / "again")), frame, saved)


def test_a_saved_unfitted_pipeline_keeps_its_params_and_fits(saved, frame, stored):
    pipeline = Pipeline.load(str(stored / "spark-pipeline"))
    for found, expected in zip(stage_params(pipeline), saved["params"], strict=True):
        assert {name: plain(found[name]) for name in expected} == expected
    columns = transformed(pipeline.fit(frame), frame)
    for name, expected in saved["columns"].items():  # a new fit draws other batches and folds
        found, recorded = columns[name]["values"], expected["values"]
        assert columns[name]["type"] == expected["type"]
        if expected["type"] in ("vector", "double"):
            assert np.linalg.norm(np.subtract(found, recorded)) <= 0.15 * np.linalg.norm(recorded), name
        else:
            assert found == recorded

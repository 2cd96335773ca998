"""A standalone cluster whose executors cannot see the driver's files, with its data on HDFS and on S3.

It stops at the first case that fails, and writes docs/reliability.md. scripts/test-cluster.sh gets the servers.

Usage: KERNMILL_SERVICES=.services python scripts/benchmarks/remote.py [pipeline] [kills] [output]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

import kernmill
from cluster import HOME, Cluster, in_process, python_peak, traffic
from common import DOCS, publish, services, table
from generated import label_set_file, sphere_file
from kernmill.data.synthetic import sphere

PAGE = DOCS / "reliability.md"


class Servers:
    """Files go to and from both servers by Hadoop's own shell, so that Kernmill has no part in the checks."""

    def __init__(self, folder, stack):
        for name in ("s3", "hdfs"):
            (folder / name).mkdir()
        (folder / "core-site.xml").write_text("<configuration/>")  # the shell insists on one
        self._class_path = f"{folder}:{HOME}/jars/*:{services.s3a_class_path()}"
        port = stack.enter_context(services.s3_server(folder / "s3", "bucket"))
        os.environ.update(services.KEYS, AWS_ENDPOINT_URL=f"http://{services.HOST}:{port}")
        self.s3a = services.s3a_settings(port)
        hdfs = stack.enter_context(services.hdfs_server(folder / "hdfs"))
        self.roots = {"HDFS": f"{hdfs}/own", "S3": "s3://bucket/own", "S3A": "s3a://bucket/hadoop"}

    def _shell(self, *arguments):
        command = ["java", "-cp", self._class_path, "org.apache.hadoop.fs.FsShell"]
        command += [f"-D{key}={value}" for key, value in self.s3a.items()]
        command += [str(own).replace("s3://", "s3a://") for own in arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    def put(self, root, *files):
        self._shell("-mkdir", "-p", root)
        self._shell("-put", "-f", "-d", *files, root)

    def get(self, uri, folder):
        shutil.rmtree(folder / "fetched", ignore_errors=True)
        self._shell("-get", uri, folder / "fetched")
        return folder / "fetched"


def pipeline(cluster, servers, folder):
    """Two nights: the second is gated against the first. The same nights in-process are the reference."""
    files = [sphere_file(folder / f"{name}.svm", 20_000, seed) for seed, name in enumerate(("1", "2", "new"))]
    config, report, rows = cluster.driver_folder / "night.toml", cluster.driver_folder / "report.json", []
    config.write_text("")
    assert not os.path.exists(f"/proc/{cluster.workers[0].pid}/root{config}") and config.exists()

    def nights(root, run):
        config.write_text(
            f'data = "{root}/{{run_id}}.svm"\nmodel = "{root}/churn"\nC = 1\ngamma = 1\n[gate]\nmax-drop = 0.05\n'
            f'[score]\ndata = "{root}/new.svm"\noutput = "{root}/scores.parquet"\n'
        )
        for night in (1, 2):
            run("pipeline", "--config", config, "--run-id", night, "--report", report)
        assert "live_metrics" in json.loads(report.read_text())

    nights(folder, lambda *arguments: in_process(folder, *arguments))
    expected = pq.read_table(folder / "scores.parquet")["score"].to_numpy()
    for name, root in servers.roots.items():
        servers.put(root, *files)
        nights(root, cluster.run)
        scores = pq.read_table(servers.get(f"{root}/scores.parquet", folder))["score"].to_numpy()
        np.testing.assert_allclose(scores, expected, atol=3e-3)
        assert len(list(servers.get(f"{root}/churn", folder).glob("versions/*.json"))) == 2
        rows.append([name, f"{np.abs(scores - expected).max():.1e}"])
    return table(["Data, model and scores on", "Largest difference from the scores of one process"], rows)


def kills(cluster, servers, folder):
    """The undisturbed runs are in-process."""
    classes, Z = sphere_file(folder / "classes.svm", 200_000), sphere(2000, 10, seed=7)[0]
    first, more = (label_set_file(folder / f"sets-{seed}.svm", 150_000, 30, seed) for seed in (0, 1))
    in_process(folder, "train", first, "--method", "sml", "--gamma", 8, "--model", folder / "update")
    for root in servers.roots.values():
        servers.put(root, classes, more, folder / "update")
    given = ("--C", 1, "--gamma", 1)
    cases = {  # the job, its data and options, the line after which the executor dies, and rows to score
        "update": ("update", more, (), "Updating", np.random.default_rng(0).normal(size=(2000, 30))),
        "cells": ("train", classes, ("--method", "cells", *given), "Fitting the cells", Z),
        "logistic": ("train", classes, ("--method", "logistic", *given), "Fitting logistic", Z),
    }
    rows = []
    for name, (job, data, options, after, probe) in cases.items():
        in_process(folder, job, data, *options, "--model", folder / name)
        calm, differences = kernmill.load(folder / name).decision_function(probe), []
        for root in (servers.roots["HDFS"], servers.roots["S3"]):
            cluster.run_with_an_executor_killed(
                after, job, f"{root}/{data.name}", *options, "--model", f"{root}/{name}"
            )
            hit = kernmill.load(servers.get(f"{root}/{name}", folder)).decision_function(probe)
            differences.append(np.abs(hit - calm).max() / np.abs(calm).max())
        assert max(differences) < 1e-3, (name, differences)
        rows.append([f"`{name}`", *(f"{own:.1e}" for own in differences)])
    return table(["An executor killed during", "On HDFS", "On S3"], rows)


def output(cluster, servers, folder):
    rows = []
    in_process(folder, "train", sphere_file(folder / "s.svm", 5000), "--C", 1, "--gamma", 1, "--model", folder / "svm")
    servers.put(source := servers.roots["S3"], folder / "svm")
    for count in (1_000_000, 10_000_000):
        servers.put(source, sphere_file(folder / "many.svm", count, seed=1))
        for name in ("S3", "S3A"):
            target = f"{servers.roots[name]}/many-{count}.parquet"
            with cluster.submit("predict", f"{source}/many.svm", "--model", f"{source}/svm", "--output", target) as job:
                driver = psutil.Process(job.pid)
                with python_peak([driver]) as peak, traffic(driver) as connections:
                    assert job.wait() == 0, cluster.log()[-4000:]
            written = servers.get(target, folder)
            assert np.array_equal(pq.read_table(written, columns=["row"])["row"], np.arange(count))
            sizes = (sum(own.stat().st_size for own in written.glob("*.parquet")), sum(connections.values()))
            rows.append([name, f"{count:,}", *(f"{size / 2**20:.1f} MiB" for size in sizes), f"{peak[0]} MiB"])
    return table(["Written to", "Rows", "Predictions", "Driver's traffic", "Driver's Python, peak"], sorted(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        running = Servers(Path(scratch), stack)
        apart = Cluster(Path(scratch), stack, apart=True)
        apart.settings |= {f"{own}.extraClassPath": services.s3a_class_path() for own in ("driver", "executor")}
        apart.settings |= {f"hadoop.{key}": value for key, value in running.s3a.items()}
        for case in sys.argv[1:] or ("pipeline", "kills", "output"):
            run_case = {"pipeline": pipeline, "kills": kills, "output": output}[case]
            publish(PAGE, case, run_case(apart, running, Path(scratch)))

"""Tagged text beside logistic regression, what is chosen for libsvm files, and the encoding as the rows grow."""

import gzip
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from common import best_time, data_file, table, timed
from growth import job, seconds_of
from kernmill.sklearn import KernelClassifier
from large import NEEDS_DATA

TAGGED_TEXT = ("--no-header", "--label-col", "_c1", "--id-col", "_c2")


@dataclass(frozen=True)
class RawSet:
    title: str
    train: Path
    test: Path
    label: str
    id: str | None = None
    ignored: tuple = ()

    @property
    def has_header(self):
        return not self.label.startswith("_c")

    def flags(self):
        flags = ["--label-col", self.label, *(("--id-col", self.id) if self.id else ())]
        flags += ["--ignore-col", ",".join(self.ignored)] if self.ignored else []
        return flags if self.has_header else [*flags, "--no-header"]

    def frame(self, path):
        """X, and whether each row has the larger label."""
        frame = pd.read_csv(path, header=0 if self.has_header else None, skipinitialspace=True)
        if not self.has_header:
            frame = frame.add_prefix("_c")
        labels = frame.pop(self.label).astype(str).str.rstrip(".")
        return frame.drop(columns=[*self.ignored, *filter(None, [self.id])]), labels == labels.max()


def rare_telco(data, scratch, part="train"):
    """Only every tenth churner is kept."""
    frame = pd.read_csv(Path(data, "telco", f"{part}.csv.gz"), dtype=str)
    churns = frame["Churn"] == "Yes"
    frame[~churns | (churns.cumsum() % 10 == 1)].to_csv(scratch / f"rare-{part}.csv", index=False)
    return scratch / f"rare-{part}.csv"


def one_hot_and_z_scores():
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
    )


def trained(scratch, train, test, *flags):
    return job(scratch, "train", train, "--test", test, "--model", scratch / "m", "--threads", 1, *flags)


def word_features():
    return TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)


def reviews_line(data):
    train, test = (pd.read_csv(Path(data, "reviews", f"{part}.csv.gz")) for part in ("train", "test"))
    ours, peer = KernelClassifier(threads=1), make_pipeline(word_features(), LogisticRegression(C=3, max_iter=500))
    cells, seconds = [], []
    for model, columns in ((ours, ["reviewText"]), (peer, "reviewText")):
        seconds.append(best_time(partial(model.fit, train[columns], train["Positive"]), seconds=12)[0])
        auc = roc_auc_score(test["Positive"], model.predict_proba(test[columns])[:, 1])
        cells.append(f"{auc:.4f} in {seconds[-1]:.1f} s")
    return ["reviews, AUC", *cells, f"**{seconds[0] / seconds[1]:.1f}×**"]


def tagged_text_peer(train, test):
    (texts, y), (new_texts, truth) = (
        (frame[0], frame[1].str.split(","))
        for frame in (pd.read_csv(path, sep="\t", header=None) for path in (train, test))
    )
    tags = MultiLabelBinarizer().fit(y)
    peer = make_pipeline(word_features(), OneVsRestClassifier(LogisticRegression(C=3, max_iter=500)))
    seconds = timed(lambda: peer.fit(texts, tags.transform(y)))[0]
    return label_ranking_average_precision_score(tags.transform(truth), peer.decision_function(new_texts)), seconds


def tagged_text(data, scratch):
    if not data:
        return NEEDS_DATA
    train, test = (Path(data, "goemotions", f"{part}.tsv.gz") for part in ("train", "test"))
    with threadpool_limits(1):
        report = trained(scratch, train, test, *TAGGED_TEXT)
        theirs, seconds = tagged_text_peer(train, test)
        reviews = reviews_line(data)
    ours, fit = report["metrics"]["average_precision"], report["seconds"]["fit"]
    cells = f"{ours:.3f} in {fit:.0f} s", f"{theirs:.3f} in {seconds:.1f} s", f"**{fit / seconds:.1f}×**"
    lines = [reviews, ["GoEmotions, average precision", *cells]]
    return table(["Text", "Kernmill, no options", "Logistic regression", "Ratio of times"], lines)


def choices(data, scratch):
    """What is chosen with no options for the libsvm sets."""
    if not data:
        return NEEDS_DATA
    lines = []
    for name in ("ijcnn1", "a9a", "letter", "sector", "mnist"):
        report = trained(scratch, data_file(data, name, "train"), data_file(data, name, "test"))
        chosen = (f"`{report['params'][key]}`" for key in ("method", "scale"))
        lines.append([name, *chosen, f"{100 * report['metrics']['accuracy']:.2f}"])
    return table(["Data", "Method", "Scaling", "Accuracy"], lines)


def many_categories(path, rows):
    """One column whose values all differ, beside one that decides the label."""
    random = np.random.default_rng(0)
    amounts = random.normal(size=rows)
    users = pc.binary_join_element_wise("user", pa.array(np.arange(rows)).cast(pa.string()), "-")
    labels = (amounts + random.normal(size=rows) > 0).astype(int)
    pq.write_table(pa.table({"user": users, "amount": amounts, "label": labels}), path, row_group_size=250_000)
    return path


def repeated_text(data, path, times):
    path.write_bytes(gzip.decompress(Path(data, "goemotions/train.tsv.gz").read_bytes()) * times)
    return path


def growth(data, scratch):
    def row(title, paths, *flags):
        reports = [
            job(scratch, "train", path, "--model", scratch / "m", "--master", "local[2]", *flags) for path in paths
        ]
        ratio = seconds_of(reports[1]) / seconds_of(reports[0])
        memory = [" → ".join(str(own[key]) for own in reports) + " MiB" for key in ("driver", "worker")]
        return [title, " → ".join(f"{seconds_of(own):.0f}" for own in reports) + " s", f"**{ratio:.1f}×**", *memory]

    users = [many_categories(scratch / f"{rows}.parquet", rows) for rows in (1_000_000, 10_000_000)]
    fixed = ("--method", "logistic", "--C", 1, "--gamma", 1, "--centres", 100)
    lines = [row("1 → 10 million distinct categories", users, "--categorical-col", "user", *fixed)]
    if data:
        texts = [repeated_text(data, scratch / f"{times}.tsv", times) for times in (1, 10)]
        lines.append(row("GoEmotions, once → ten times", texts, *TAGGED_TEXT, "--validation", "random"))
    return table(["On `local[2]`", "Time", "Ratio", "Driver's Python", "Largest worker"], lines)

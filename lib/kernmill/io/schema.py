"""How data is read: the user's options, and what a model remembers of its training data."""

from dataclasses import dataclass

from kernmill.core.options import NAMES, SWITCH, TEXT, Options, choice, option, whole


@dataclass(frozen=True)
class ReadOptions(Options):
    format: str | None = option(
        None, choice("libsvm", "parquet", "csv", "table"), "Unset: by the file extension, else libsvm."
    )
    task: str = option("auto", choice("auto", "single", "multilabel"), "One label a row, or label sets.")
    index_base: str = option(
        "auto", choice("auto", "0", "1"), "The first feature index. auto: 0 if the training data has a 0, else 1."
    )
    label_weights: bool = option(False, SWITCH, "Lines start with label:weight.")
    max_bad_rows: int = option(0, whole(0), "Skip up to this many bad rows.")
    read: str = option("all", choice("all", "sampled"), "sampled: parse only the rows that the subsamples draw.")
    features_col: tuple[str, ...] | None = option(
        None, NAMES, "One vector or array column, or numeric columns. Unset: 'features', else all other columns."
    )
    label_col: str | None = option(None, TEXT, "The label column. Unset: the model's, or 'label'.")
    weight_col: str | None = option(None, TEXT, "A column of row weights.")
    id_col: str | None = option(None, TEXT, "A column that is no feature and is carried into predictions.")
    delimiter: str | None = option(None, TEXT, "The CSV separator. Unset: a tab for .tsv files, else a comma.")
    partitions: int | None = option(None, whole(1, 1_000_000), "How many parts the data is split into.")


@dataclass(frozen=True)
class Schema:
    """`columns` names the table columns that the features came from, if they did."""

    features: int
    index_base: int = 1
    columns: tuple[str, ...] | None = None
    label_col: str | None = None

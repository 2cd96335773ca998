"""Comparing methods on the same validation rows, and saying what came of it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from kernmill.data.blocks import Block
from kernmill.learner.model import Model
from kernmill.learner.parts import Json
from kernmill.learner.trials import Setting
from kernmill.metrics.estimates import Estimate, Judge, Verdicts

_SPOKEN = {"auc": "AUC", "f1": "F1", "macro_f1": "macro-F1", "pr_auc": "PR-AUC", "brier": "Brier score"}


@dataclass(frozen=True)
class Entry:
    name: str  # in a sentence
    estimates: dict[str, Estimate]

    @property
    def accuracy(self) -> float:
        return self.estimates["accuracy"].value


@dataclass
class Contest:
    optimize: str | None
    candidates: list[Json] = field(default_factory=list)  # for the report

    def enter(
        self,
        method: str,
        setting: Setting,
        judge: Judge,
        verdicts: Verdicts | None,
        measured_on: str,
        name: str | None = None,
    ) -> Entry:
        assert verdicts is not None
        names = ["accuracy", "auc"] if judge.can_rank else ["accuracy"]
        if self.optimize not in (None, "accuracy", "auc"):
            names.append(str(self.optimize))
        estimates = {name: judge.aimed_at(name, verdicts) for name in names}
        figures = {name: abs(estimate.value) for name, estimate in estimates.items()}  # a loss comes negated
        self.candidates.append(
            {"method": method, **asdict(setting), **figures, "rows": len(judge), "measured_on": measured_on}
        )
        return Entry(name or ("the SVM" if method == "svm" else method), estimates)

    def deciding_metrics(self, entry: Entry) -> list[str]:
        return [self.optimize] if self.optimize in entry.estimates else list(entry.estimates)

    def win(self, challenger: Entry, incumbent: Entry) -> str | None:
        """Words for the challenger's win, if it is clearly better in one deciding metric and clearly worse in none."""
        pairs = {
            name: (challenger.estimates[name], incumbent.estimates[name]) for name in self.deciding_metrics(challenger)
        }
        if any(theirs.clearly_beats(ours) for ours, theirs in pairs.values()):
            return None
        for name, (ours, theirs) in pairs.items():
            if ours.clearly_beats(theirs):
                return (
                    f"its {_SPOKEN.get(name, name)} on validation rows is clearly better than that of {incumbent.name} "
                    f"({abs(ours.value):.3f} against {abs(theirs.value):.3f})"
                )
        return None

    def lead(self, challenger: Entry, incumbent: Entry) -> float:
        """In the first deciding metric that both have."""
        name = self.deciding_metrics(challenger)[0]
        return challenger.estimates[name].value - incumbent.estimates[name].value


def verdicts_of(model: Model, rows: Block) -> Verdicts:
    scorer = model.scorer()
    parts = [scorer(piece.X) for piece in rows.pieces(model.batch_rows)]
    return Verdicts.concatenate(
        [Verdicts(part.chosen, part.scores if part.scores.ndim == 1 else None) for part in parts]
    )

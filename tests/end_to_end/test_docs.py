"""The manual's commands, as typed."""

import sys

import pytest

from support import ROOT, run_process

PAGES = ["README.md", "docs/serving.md", *(f"docs/tutorials/{own.name}" for own in ROOT.glob("docs/tutorials/*.md"))]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_page_runs_and_prints_what_it_shows(page):
    command = sys.executable, ROOT / "scripts/run_docs.py", ROOT / page
    result = run_process(*command, timeout=900, MLFLOW_DISABLE_TELEMETRY="true")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("shown", "status"), [("AUC 0.86", 0), ("AUC 0.55", 1), ("F1 0.85", 1)])
def test_a_page_that_shows_other_figures_fails(tmp_path, shown, status):
    (tmp_path / "page.md").write_text(f'```python\nprint("AUC 0.85")\n```\n\n```text\n{shown}\n```\n')
    assert run_process(sys.executable, ROOT / "scripts/run_docs.py", tmp_path / "page.md").returncode == status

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

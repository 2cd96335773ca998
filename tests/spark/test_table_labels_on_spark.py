"""What takes several files to see must be seen wherever they are read."""

import pytest


@pytest.fixture(params=["spark", "hadoop"])
def inspect(request, cli, remote, on_spark, tmp_path):
    """Inspects a folder with one CSV file for each text."""

    def run(texts, *flags):
        for number, text in enumerate(texts):
            (tmp_path / f"part-{number}.csv").write_text(text)
        folder = remote(tmp_path) if request.param == "hadoop" else tmp_path
        return cli("inspect", folder, *flags, *on_spark)

    return run


def test_label_columns(inspect):
    report = inspect(
        ["a,x,y\n1,1,0\n2,true,1\n", "a,x,y\n3,0,0\n4,,1\n"], "--label-col", "x,y", "--max-bad-rows", 1
    ).report
    assert [report[key] for key in ("labels", "label_counts", "bad_rows")] == [["x", "y"], [2, 1], 1]


def test_separators_codes_gaps_and_spellings(inspect):
    texts = ["a,label\n1,07|stay\n2,\n3,?\n", "a,label\n4,Stay|07\n"]
    report = inspect(texts, "--label-separator", "|", "--max-bad-rows", 1).report
    assert [report[key] for key in ("labels", "label_counts", "bad_rows")] == [["07", "Stay"], [2, 2], 1]
    assert any("'stay' as 'Stay'" in line for line in report["assumptions"])

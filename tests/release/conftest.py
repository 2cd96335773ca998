import shutil

import pytest

from release.usage import ALL_DATA, RELEASES, folder_of


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The current folder, with a copy of the releases' data."""
    for data in ALL_DATA:
        shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def stored(release, workplace):
    """The current folder, which also has a copy of the release's model folders."""
    for name in ("published", "streamed", "spark-pipeline", "spark-pipeline-model"):
        shutil.copytree(folder_of(release) / name, workplace / name)
    return workplace

import pytest

from easyfirst import Study
from tiny import make_study_file


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EASYFIRST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def study_file(tmp_path):
    return make_study_file(tmp_path)


@pytest.fixture
def study(study_file, tmp_path):
    return Study(study_file, out=tmp_path / "out")


@pytest.fixture
def shown(monkeypatch):
    """What notebooks display. A figure is laid out once, and its files are stubs."""
    bundles = []

    def savefig(figure, file, format, **_):
        if format == "png":
            figure.draw_without_rendering()
        file.write(b"a figure")

    monkeypatch.setattr("IPython.display.display", lambda bundle, **_: bundles.append(bundle))
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", savefig)
    return bundles

"""What a private study's notebooks show and write, searched for every name in its table."""

import pytest
from matplotlib.text import Text

from easyfirst.errors import DoesNotApplyError
from easyfirst.show import Page, pictures
from tiny import ROOT, make_study_file, reopen, run_cells, simulate

NAMES = ("doctor_", "scan0", "ward-")  # of readers, files and patients
FOR_THE_OWNER = ("hard-cases.csv", "split.csv", "settings.yaml")


@pytest.fixture
def drawn(shown, monkeypatch):
    """Each figure's words, and a mark for each picture in it."""
    found = []

    def savefig(figure, file, format, **_):
        if format == "png":
            found.extend(each.get_text() for each in figure.findobj(Text))
            found.extend("<pixels>" for axes in figure.axes for _ in axes.images)
        file.write(b"/Creator (easyfirst)")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", savefig)
    return found


def everything(numbers, tmp_path, shown, drawn, private):
    """All that these notebooks show, draw and write."""
    table = simulate(tmp_path, readers=3)
    table = table.assign(patient="ward-" + table.patient)
    small = {"training": {"epochs": 2, "batch_size": 64, "augment": "none"}, "seeds": 1}
    conditions = [{"readers": 2, "arms": []}]
    file = make_study_file(tmp_path, table, private=private, conditions=conditions, **small)
    for number in numbers:
        (path,) = ROOT.glob(f"notebooks/{number:02}_*.ipynb")
        assert "excuse" not in run_cells(path, file, tmp_path / "out")
    files = [path for path in (tmp_path / "out").rglob("*.*") if "store" not in path.parts]
    written = [path.read_bytes() for path in files if path.name not in FOR_THE_OWNER]
    return str([shown, drawn, written])


@pytest.mark.slow
def test_no_notebook_shows_or_writes_a_name_or_a_pixel(tmp_path, shown, drawn):
    text = everything(range(12), tmp_path, shown, drawn, private=True)
    assert [name for name in (*NAMES, "<pixels>") if name in text] == []
    assert "Reader 3" in text
    about_privacy = [each for each in shown if "is private" in each.get("text/html", "")]
    assert len(about_privacy) >= 8
    for output in about_privacy:
        assert "<code>private: false</code>" in output["text/html"]
        assert "`private: false`" in output.get("easyfirst", {}).get("reason", "`private: false`")


def test_the_same_search_finds_them_in_a_study_that_is_not_private(tmp_path, shown, drawn):
    text = everything([0, 1], tmp_path, shown, drawn, private=False)
    assert all(name in text for name in (*NAMES, "<pixels>")) and "is private" not in text


def test_rows_that_a_user_joins_to_the_votes_are_numbered_too(study_file, shown):
    study = reopen(study_file, "private=true")
    Page(study).rows(study.cohort.train[["image", "label"]].join(study.cohort.votes), "Mine")
    (html,) = (each["text/html"] for each in shown)
    assert "Reader 7" in html and "private: false" in html and not any(map(html.count, NAMES))


def test_a_study_with_no_images_is_not_told_that_a_key_would_show_them(study_file):
    study = reopen(study_file, "private=true")
    study.cohort.pixel_file = None
    with pytest.raises(DoesNotApplyError, match="has embeddings and no images"):
        pictures.grid(study, {})

"""What leaves the notebooks: exported tables, legends, methods and progress."""

import shutil
import subprocess
from types import SimpleNamespace

import pandas as pd
import pytest

from easyfirst import Stage, progress
from easyfirst.analysis.estimates import in_points
from easyfirst.progress import Progress
from easyfirst.report import methods
from easyfirst.show import Page, arm_plots
from easyfirst.show.tables import spread
from easyfirst.statistics import Comparison
from easyfirst.sweep import tune
from easyfirst.sweep.meter import Meter
from easyfirst.sweep.workspace import Workspace
from tiny import plant, reopen

NAMES = [
    "[1] a",
    "*b",
    "_c_ 50% & $d^2$",
    "\\end{tabular}#~",
    "<x|y>",
    "bénin ð «ą»",
    "良性 β😀",
    "a\n\nb",
]


def test_an_exported_table_has_numbers_as_numbers(study):
    gaps = [Comparison(0.044, -0.01, 0.098, 2, 9), Comparison(0.005, 0, 0, 1, 9, note="one seed")]
    cells = {"AUC": [spread([0.925, 0.93, 0.935]), spread([])], "gap": list(map(in_points, gaps))}
    Page(study).table(pd.DataFrame(cells | {"sizes": ["1, 2", "-a"]}), "mine", "Mine")
    assert (study.outputs / "tables" / "mine.csv").read_text().splitlines() == [
        "index,AUC,AUC SD,gap,gap low,gap high,gap note,sizes",
        '0,93,0.5,4.4,-1,9.8,,"1, 2"',
        "1,,,0.5,,,one seed,'-a",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_name(study):
    index = pd.MultiIndex.from_product([NAMES, NAMES[:2]], names=NAMES[:2])
    Page(study).table(pd.DataFrame([NAMES] * len(index), index, NAMES), "mine", NAMES[-1])
    folder = study.outputs / "tables"
    document = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{mine}\end{document}"
    )
    (folder / "paper.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-900:]


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_any_arm_keeps_its_legend_entry_and_one_seed_has_no_bars(study_file, monkeypatch, seeds):
    plant(monkeypatch)
    study = reopen(study_file, seeds=seeds)
    study.train("_base", [Stage(study.cohort.train)])
    study.train("_mine", [Stage(study.cohort.train[:30]), Stage(study.cohort.train)])
    for figure in [
        arm_plots.auc_by_stage(study, ["_mine"], "_base"),
        arm_plots.auc_by_share(study, {"_mine": ("_mine", 0.5)}, "_base"),
    ]:
        axes = figure.axes[-1]
        assert {text.get_text().strip() for text in axes.get_legend().texts} == {"_base", "_mine"}
        bars = [
            line
            for line in axes.lines
            if pd.Series(line.get_ydata()).nunique() > 1 and len(set(line.get_xdata())) == 1
        ]
        assert bool(bars) == bool(axes.patches) == (len(seeds) > 1)


def test_methods_names_what_was_run(study_file, monkeypatch):
    plant(monkeypatch)
    study = reopen(study_file, "data.crop=0.5", "data.about=<b>")
    study.train("vanilla", [Stage(study.cohort.train)])
    assert "VoG" not in methods.paragraph(study)
    study.train("vog", [Stage(study.cohort.train[:30]), Stage(study.cohort.train)])
    study.report()
    text = (study.out / "methods.md").read_text()
    for part in [
        "'vog' trained in 2 stages, on 30 and",
        "12 for vanilla; 18 for vog",
        "square of 50%",
        "torch 2.",
        r"\<b\>",
    ]:
        assert part in text


def test_training_draws_one_bar_and_takes_it_away(study, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(progress, "BAR_SECONDS", 1e-6)
    study.train("arm", [Stage(study.cohort.train)] * 2)
    said = capsys.readouterr().err
    assert "\n" not in said and said.endswith(" \r")
    assert " 50%|" in said.split("arm, seed 0, stage 2")[-2] and "100%|" in said and "left" in said
    study.train("arm", [Stage(study.cohort.train)] * 2)
    assert not capsys.readouterr().err


def test_a_log_gets_a_line_only_now_and_then(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr("tqdm.std.time", lambda: now)
    with Progress("Work", 24) as bar:
        for _ in range(13):
            now += 10
            bar.advance(1)
    assert (
        capsys.readouterr().err
        == "Work: 25% in 01:00, 03:00 left\nWork: 50% in 02:00, 02:00 left\n"
    )


def test_a_sweeps_bar_learns_a_notebooks_cost_from_its_first_finished_seed(study, tmp_path):
    notebooks = Workspace(study, tmp_path).prepare("batch")[1:2]
    bar, job = Progress("Sweep"), notebooks[0].job
    meter = Meter(notebooks, [0, 1, 2, 3], bar)
    job.report(1, 0, 100, "a, seed 0, stage 1")
    meter()
    assert 0 < bar.n < 0.25
    notebooks[0].mark(0).touch()
    job.report(1, 1, 60, "a, seed 1, stage 1")
    meter()
    assert bar.n == 160 / 400 and bar.desc == "2 stages trained; last a, seed 1, stage 1"


def test_the_tuning_bar_moves_with_each_new_model_of_a_batch(study_file, monkeypatch):
    plant(monkeypatch)
    study, seen = reopen(study_file), []

    class Workers:
        def __init__(self, _, follow):
            self.follow = follow

        def train(self, *_):
            for count in (21, 22):
                study.train(f"first_{count}", [Stage(study.cohort.train[:count])])
                self.follow()
                with Progress.joined("") as bar:
                    seen.append(bar.n)

    study.train("earlier", [Stage(study.cohort.train[:20])])
    monkeypatch.setattr(tune, "Pool", Workers)
    unmarked = SimpleNamespace(remaining=list)
    tune.train_candidates([unmarked] * 4, [study.settings], study, workers=1, slurm=False)
    assert seen == [1, 2]

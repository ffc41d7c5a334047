"""A sweep trains in batches, and then executes each notebook once."""

import nbformat
import pandas as pd
import pytest

from easyfirst import Study
from tiny import easyfirst, make_notebook, with_features

pytestmark = pytest.mark.slow
LOG = 'print(NAME, study.fold, only_seeds, file=open("../passes.txt", "a"), flush=True)\n'


def sweep(folder, bodies, *options, reports=None):
    for name, body in bodies.items():
        make_notebook(path := folder / f"{name}.ipynb", f"NAME = {name!r}\n{LOG}{body}")
        if reports:
            notebook = nbformat.read(path, 4)
            notebook.cells.append(nbformat.v4.new_code_cell(reports, metadata={"tags": ["report"]}))
            nbformat.write(notebook, path)
    file = with_features(folder, data={"split": None}, notebooks=list(bodies), folds=2)
    (folder / "passes.txt").write_text("")
    easyfirst("run", file, "--out", folder / "out", "--workers", "4", *options)
    lines = (folder / "passes.txt").read_text().splitlines()
    return Study(file, folder / "out").results, sorted(each for each in lines if "None" in each)


def test_each_notebook_is_executed_once_and_knows_the_others_arms(tmp_path):
    bodies = {name: f'study.train("{name}", [Stage(train)])' for name in ("vanilla", "b")}
    knows = 'assert all(study.results.in_fold(k).arms == ["vanilla", "b"] for k in (1, 2))'
    assert sweep(tmp_path, bodies, reports=knows)[1] == ["b 1 None", "vanilla 1 None"]

    # An edit to one notebook leaves the other's batches done, and its arms in every fold.
    bodies["b"] = bodies["b"].replace('"b"', '"c"')
    results, _ = sweep(tmp_path, bodies, reports=knows.replace('"b"', '"c"'))
    assert results.arms == ["vanilla", "c"] and not results.missing()


def test_more_or_fewer_seeds_reach_every_fold(tmp_path):
    for seeds in (2, 3, 1):
        sweep(tmp_path, {"a": 'study.train("vanilla", [Stage(train)])'}, "--set", f"seeds={seeds}")
        values = pd.read_csv(tmp_path / "out" / "results.csv")
        assert values.groupby("fold").seed.nunique().tolist() == [seeds, seeds]


@pytest.mark.parametrize("name", ["'mine'", "f'of_{len(study.seeds)}'"])
def test_an_arm_that_depends_on_all_the_seeds_does_so_in_every_fold(tmp_path, name):
    body = f"study.train({name}, [Stage(train[: 10 * len(study.seeds)])])"
    results, _ = sweep(tmp_path, {"a": body})
    (arm,) = {arm for fold in (1, 2) for arm in results.in_fold(fold).arms}
    runs = [run for view in results.by_fold(arm) for run in view.runs(arm).values()]
    assert [run.images for run in runs] == [[20]] * 4


def test_an_arm_of_a_report_cell_reaches_every_fold(tmp_path):
    results, _ = sweep(tmp_path, {"a": ""}, reports='study.train("late", [Stage(train)])')
    assert len(results.by_fold("late")) == 2 and not results.missing()

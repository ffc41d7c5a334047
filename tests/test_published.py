"""The published studies are whole, and all that the docs say of them follows from their files."""

import io
import json
import re
import shutil
from contextlib import redirect_stdout
from functools import cache

import nbformat
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import published_kappas
from easyfirst.analysis.comparisons import compare_scores
from easyfirst.analysis.estimates import in_points
from easyfirst.analysis.finished import Finished
from easyfirst.analysis.performance import at_least_wilsons
from easyfirst.cli import main
from easyfirst.evaluation import predictions
from easyfirst.report.page import report_files
from easyfirst.settings.studyfile import find_study, load_settings, with_candidate
from easyfirst.statistics import Comparison
from easyfirst.store.keys import baseline_key
from tiny import ROOT, SHARED, needs_shared

POOLED = ["mitoses", "lidc-ct", "fracatlas"]
TUNED = [*POOLED, "fracatlas-frozen"]
STUDIES = [*TUNED, "mitoses-readers"]
FILES = ["settings.yaml", "provenance.json", "comparisons.csv"]
FILES += ["predictions.csv.gz", "verdict.csv", "verdict.txt", "report.html"]
TRACKED = re.findall(r"!/outputs/\*/(.*)", (ROOT / ".gitignore").read_text())
COLUMNS = {
    "Mitoses": ("mitoses", "auc"),
    "Mitoses, external": ("mitoses", "external_auc"),
    "Nodules": ("lidc-ct", "auc"),
    "Fractures": ("fracatlas", "auc"),
}
PAGES = ["README.md", "docs/studies.md"]
INTERVAL = r"[+−]?\d+\.\d+ \([+−]\d+\.\d+ to [+−]\d+\.\d+\)"
each_study = pytest.mark.parametrize("study", STUDIES)


def folder(study):
    return ROOT / "outputs" / study


def published_files(study):
    beside = [path for path in folder(study).iterdir() if path.is_file() and path.name in TRACKED]
    return [*beside, *folder(study).glob("executed/*")]


def compare(*folders, command="compare"):
    with redirect_stdout(io.StringIO()) as printed:
        assert main([command, *map(str, folders)]) == 0
    return pd.read_csv(io.StringIO(printed.getvalue()))


@cache
def recomputed(study):
    return compare(folder(study))


@cache
def against_frozen():
    return compare(folder("fracatlas"), folder("fracatlas-frozen"))


@cache
def pooled():
    return compare(*map(folder, POOLED), command="pool")


def quoted(found):
    """From a comparison, or from a row that `compare` or `pool` printed."""
    if not isinstance(found, Comparison):
        found = Comparison(found.difference, found.low, found.high, 0, 0, margin=0.01)
    return in_points(found, found.confidence).text.replace("-", "−").replace(", the ceiling", "")


@cache
def finished(study):
    return Finished.read(folder(study))


@cache
def cells(study):
    """Each comparison as a table must give it."""
    plans = finished(study).plans
    return {
        plan[:3]: quoted(row.comparison) + " †" * (plan.confidence > 0.95)
        for plan, row in zip(plans, finished(study).judge(plans)[0], strict=True)
    }


@cache
def mean_auc(study, arm, split="test"):
    """By scikit-learn, from the predictions alone."""
    table = pd.read_csv(folder(study) / "predictions.csv.gz").query("arm == @arm & split == @split")
    areas = [
        roc_auc_score(run.label == label, run[f"p_{label}"])
        for _, run in table.groupby(["seed", "fold"])
        for label in run.label.unique()
    ]
    return sum(areas) / len(areas)


def table_with(column, page="docs/studies.md"):
    blocks = re.findall(r"(?m)(?:^\|.*\n)+", (ROOT / page).read_text("utf-8"))
    tables = [
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()]
        for block in blocks
    ]
    ((header, _, *rows),) = [table for table in tables if column in table[0]]
    return pd.DataFrame(rows, columns=header)


def said(study, notebook):
    cells = nbformat.read(folder(study) / "executed" / f"{notebook}.ipynb", 4).cells
    outputs = (output for cell in cells for output in cell.get("outputs", []))
    return " ".join(re.sub("<.*?>", " ", o.data.get("text/html", "")) for o in outputs)


@each_study
def test_compare_gives_the_published_verdict(study):
    verdict = pd.read_csv(folder(study) / "verdict.csv")
    pd.testing.assert_frame_equal(recomputed(study), verdict, rtol=0, atol=1e-7)


@each_study
def test_the_report_is_what_compare_writes(study):
    """But for the figures' pixels, which depend on the fonts."""
    new = report_files(finished(study), folder(study))["report.html"]
    old = (folder(study) / "report.html").read_text("utf-8")
    assert re.sub("base64,[^>]*", "", new) == re.sub("base64,[^>]*", "", old)


def test_compare_notices_a_changed_prediction(tmp_path):
    for name in ("settings.yaml", "comparisons.csv"):
        shutil.copy(folder("mitoses") / name, tmp_path)
    plans = pd.read_csv(tmp_path / "comparisons.csv")[:1]
    plans.to_csv(tmp_path / "comparisons.csv", index=False)
    table = pd.read_csv(folder("mitoses") / "predictions.csv.gz")
    table = table.query("arm in ['curriculum', 'vanilla'] & split == 'test'")
    table.loc[table.query("label == 'Atypical'").p_Atypical.idxmax(), "p_Atypical"] = 0
    table.to_csv(tmp_path / "predictions.csv.gz", index=False)
    assert abs(compare(tmp_path).difference[0] - recomputed("mitoses").difference[0]) > 1e-4


@each_study
def test_the_folder_is_whole_small_and_private(study):
    settings = load_settings(folder(study) / "settings.yaml")
    executed = sorted(folder(study).glob("executed/*"))
    files = published_files(study)
    assert sum(path.stat().st_size for path in files) < 15e6
    assert {path.name for path in files} >= set(FILES)
    assert [path.name for path in executed] == [p.rpartition("/")[2] for p in settings.notebooks]
    assert settings.private and settings.folds == 5 and settings.seeds >= 3
    assert "Every planned run is here" in (folder(study) / "verdict.txt").read_text()
    assert "changed by hand" not in json.loads((folder(study) / "provenance.json").read_text())
    for path in (path for path in files if path.suffix != ".gz"):
        text = re.sub(r"[\w+/=]{200,}", "", path.read_text("utf-8"))  # less the figures
        assert not re.search(r"""["' ]/(home|root|tmp|work|Users)/|\w\.(png|jpg)\b""", text), path


def test_the_published_files_are_under_35_mb():
    files = [path for study in STUDIES for path in published_files(study)]
    assert 1e6 < sum(path.stat().st_size for path in files) < 35e6


def test_the_study_of_readers_is_its_study_file():
    given = load_settings(find_study("mitoses-readers"))
    ran = load_settings(folder("mitoses-readers") / "settings.yaml")
    local = {"data": {"source"}, "hardware": {"cuda_graphs"}}
    assert given.note and given.model_dump(exclude=local) == ran.model_dump(exclude=local)


@pytest.mark.parametrize("study", TUNED)
def test_the_baseline_won_among_the_study_files_candidates(study):
    given, ran = load_settings(find_study(study)), load_settings(folder(study) / "settings.yaml")
    as_tuned, changed_since = {}, []
    if study == "fracatlas":  # tuned in bfloat16, and run in float32 with a note that says so
        as_tuned = {"training.precision": "bfloat16"}
        changed_since = [f"training.precision={given.training.precision}", f"note={given.note}"]
    assert ran == load_settings(folder(study) / "tuned.yaml", changed_since)
    candidates = {
        baseline_key(with_candidate(given, keys | as_tuned)): with_candidate(given, keys)
        for keys in given.tune
    }
    tried = len(pd.read_csv(folder(study) / "tuning.csv"))
    assert len(candidates) == tried == (3 if study == "mitoses" else 4)
    local = {"data": {"source", "about"}, "hardware": {"cuda_graphs"}, "tuned": True}
    assert candidates[ran.tuned.winner].model_dump(exclude=local) == ran.model_dump(exclude=local)


@each_study
def test_the_results_are_those_of_the_predictions(study):
    (file,) = folder(study).glob("results.csv*")  # a large one is gzipped
    results = pd.read_csv(file, dtype={"stratum": str})
    own = results.query("arm == 'vanilla' & protocol == 'held_out' & stratum == 'all'")
    assert own.query("metric == 'auc'").value.mean() == pytest.approx(mean_auc(study, "vanilla"))


def test_the_claims_are_recomputed_and_none_is_left_out():
    claims, shown = table_with("Claim"), set()
    for _, row in claims.iterrows():
        pair = re.findall("`(.*?)`", row["Comparison"])
        for column, (study, metric) in COLUMNS.items():
            assert row[column] == cells(study).get((*pair, metric), ""), (column, pair)
        shown.add(tuple(pair))
    for study in STUDIES:
        plans = pd.read_csv(folder(study) / "comparisons.csv")
        planned = plans.query("role not in ['other', 'condition']")
        assert set(zip(planned.arm, planned.against, strict=True)) <= shown


def test_the_verdicts_and_baselines_are_recomputed():
    rows = table_with("Vanilla's AUC")
    for _, row in rows.iterrows():
        study = re.search(r"\(\.\./outputs/([\w-]+)/", row["Study"])[1]
        split = "external" if "external" in row["Study"] else "test"
        suffix = "_multiclass" * ("four classes" in row["Study"])
        area = f"{100 * mean_auc(study, 'vanilla' + suffix, split):.1f}"
        assert row["Vanilla's AUC"] == area
        baseline = "plain training on the subtypes" if suffix else "plain training"
        for alone in re.findall(r"\d+\.\d", row["With no image"]):
            sentence = f"AUC of {alone}, and {baseline} has {area}."
            assert sentence in said(study, "09_verdict")
        found = recomputed(study).set_index(["arm", "against", "metric"]).verdict
        for column, arm in {"Agreement": "curriculum", "VoG": "vog"}.items():
            key = (arm + suffix, "vanilla" + suffix, {"test": "auc"}.get(split, "external_auc"))
            assert row[column] == found.get(key, "")
    assert len(rows) == len(COLUMNS) + 2  # with four classes, and the frozen encoder


def test_the_proxies_are_given_at_every_share():
    table = table_with("Hard images", "docs/studies.md").set_index("Hard images")
    found = {
        (f"{kind.strip('`')}_{share}_hard", "vanilla", "auc"): f"{cell} †"
        for (share, kind), cell in table.stack().items()
    }
    assert found == {key: cell for key, cell in cells("lidc-ct").items() if "_hard" in key[0]}
    gains = recomputed("lidc-ct").query("against == 'vanilla'").set_index("arm").difference
    by_kind = gains.filter(like="_hard").groupby(lambda arm: arm.rsplit("_", 2)[1]).idxmax()
    ahead = ["no", "one", "two", "three", "four", "five"][by_kind.str.contains("agreement").sum()]
    assert f"ahead at {ahead} of the five shares" in (ROOT / "docs/studies.md").read_text("utf-8")


def test_the_table_of_conditions_is_recomputed_and_whole():
    table = table_with("Condition").set_index("Condition")
    found = recomputed("lidc-ct")
    assert table.index.tolist() == found.arm.str.extract(r"^vanilla \[(.*)\]")[0].dropna().tolist()
    for condition, row in table.iterrows():
        area = mean_auc("lidc-ct", f"vanilla [{condition}]")
        assert row["Plain training"] == f"{100 * area:.1f}"
        for column, cell in row.drop("Plain training").items():
            pair = [f"{arm} [{condition}]" for arm in re.findall("`(.*?)`", column)]
            assert cell == cells("lidc-ct")[*pair, "auc"]


def test_the_methods_said_to_help_in_a_condition_are_those_that_did():
    helped = recomputed("lidc-ct").query("verdict == 'helps'").arm
    at_40 = {
        f"{arm} [40% planted wrong labels{budget}]"
        for arm in ("paced", "dropped", "soft_labels")
        for budget in ("", " and 3 epochs")
    }
    assert set(helped) == at_40 | {"self_paced [20% planted wrong labels and 3 epochs]"}


def test_the_rivals_are_recomputed():
    table = table_with("Rival")
    for arm, _, cell in table.values:
        assert cell == cells("lidc-ct")[arm.strip("`"), "vanilla", "auc"]
    page = (ROOT / "docs/studies.md").read_text("utf-8").replace("−", "-")
    gain, limits = re.search(r"by (\S+) points, with a 98% interval from (.*?)\. ", page).groups()
    advice = said("lidc-ct", "08_rivals")
    assert f"best of {len(table)} methods" in advice
    assert f"by {gain} points (98% interval {limits})" in advice


def test_the_table_of_readings_is_recomputed():
    study, rows = "mitoses-readers", table_with("Readers an image")
    conditions = pd.read_csv(folder(study) / "conditions.csv").fillna({"share": 1})
    arms = ["vanilla", *recomputed(study).query("against == 'vanilla'").arm]
    assert rows["AUC"].tolist() == [f"{100 * mean_auc(study, arm):.1f}" for arm in arms]
    assert rows.values[1:, :3].tolist() == [
        [f"{each.share:.0%}", f"{each.readers:g}", f"{each.readings:,.0f}"]
        for each in conditions.itertuples()
    ]
    assert rows["Readings"][0] == f"{5 * conditions.readings[0]:,.0f}"
    differences = [cells(study)[arm, "vanilla", "auc"] for arm in arms[1:]]
    assert rows["Minus the first row"].tolist() == ["", *differences]


def scores(study, arm):
    return predictions.scores_of(predictions.load(folder(study)), arm, "test", 5)


@pytest.mark.parametrize("page", PAGES)
def test_the_trade_is_also_given_at_95(page):
    trade = recomputed("mitoses-readers").iloc[-1]
    found = compare_scores(*(scores("mitoses-readers", arm) for arm in (trade.arm, trade.against)))
    text = (ROOT / page).read_text("utf-8")
    assert quoted(trade) in text and f"{100 * found.low:+.1f} to {100 * found.high:+.1f}" in text


def test_the_mitoses_own_intervals_are_given_with_groups_counted():
    rows = pd.read_csv(folder("mitoses") / "performance.csv")
    images, text = scores("mitoses", "vanilla").images, (ROOT / PAGES[1]).read_text("utf-8")
    for row in rows.query("arm == 'vanilla' & split == 'test'").itertuples():
        found = at_least_wilsons(Comparison(row.value, row.low, row.high, 0, 0), row.metric, images)
        assert f"between {100 * found.low:.1f} and {100 * found.high:.1f}" in text


@needs_shared
@pytest.mark.parametrize(("name", "arm"), [("Nodules", "vanilla"), ("Mitoses", "curriculum")])
def test_the_fair_kappas_follow_from_the_predictions_and_the_votes(name, arm):
    row = table_with("Readers' kappa").set_index("Study").loc[name]
    model, readers, gap, low, high = published_kappas.of(COLUMNS[name][0], arm, SHARED)
    assert row.tolist()[1:] == [
        f"{model:.3f}",
        f"{readers:.3f}",
        f"{gap:+.3f}, from {low:+.3f} to {high:+.3f}".replace("-", "−"),
    ]


@pytest.mark.parametrize("page", PAGES)
def test_every_interval_on_the_page_is_recomputed(page):
    known = {cell.removesuffix(" †") for study in STUDIES for cell in cells(study).values()}
    known |= {quoted(row) for row in pd.concat([against_frozen(), pooled()]).itertuples()}
    found = set(re.findall(INTERVAL, (ROOT / page).read_text("utf-8")))
    assert found and found <= known


def test_the_figure_is_of_the_pooled_verdicts():
    means = [
        in_points(Comparison(row.difference, row.low, row.high, 0, 0))
        for row in pooled().itertuples()
    ]
    assert Image.open(ROOT / "docs" / "studies.png").text["Title"] == "; ".join(map(str, means))

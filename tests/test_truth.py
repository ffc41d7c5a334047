"""`data.truth` and the images with tied votes, on simulated readers."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, roc_auc_score

from easyfirst import Stage, Study, judge
from easyfirst.analysis import hard_cases
from easyfirst.analysis.needs import has
from easyfirst.conditions import under
from easyfirst.errors import UserError
from tiny import easyfirst, make_study_file, save_noise, trained

CLASSES = np.array(["benign", "malignant"])


def data(images=400, readers=4, seed=0):
    """Each reader errs on a quarter of the images."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=images)
    votes = {f"r{k}": CLASSES[truth ^ (rng.random(images) < 0.25)] for k in range(readers)}
    table = pd.DataFrame(votes).assign(biopsy=CLASSES[truth], patient=np.arange(images) * 2 // 3)
    table["image"] = [f"i{k:04}.png" for k in range(images)]
    table["site"] = np.where(table.patient < images // 2, "near", "far")
    return table, (rng.normal(size=(images, 5)) + truth[:, None]).astype("float32")


def is_tied(table):
    votes = table.filter(regex=r"^r\d")
    return (votes == "benign").sum(axis=1) * 2 == votes.shape[1]


def opened(table, features, out, **keys):
    keys = {"votes": ["r*"], "group": "patient", "seeds": 2, "training": {"epochs": 3}} | keys
    return Study.from_frame(table, features=features, out=out, **keys)


def run(table, features, out, **keys):
    study = opened(table, features, out, **keys)
    for fold in study.each_fold():
        for arm, step in {"vanilla": 1, "half": 2, "third": 3}.items():
            fold.train(arm, [Stage(fold.cohort.train[::step])])
    return study


def by_image(study):
    said = study.predictions()
    return said.assign(image=study.cohort.rows.image[said.row].to_numpy())


DESIGNS = [{}, {"folds": 3, "site": "site", "external": ["far"]}]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("seed", [0, 1])
def test_scrambling_the_truth_changes_nothing_that_is_fitted_split_or_chosen(
    tmp_path, design, seed
):
    table, features = data(seed=seed)
    table.loc[::9, "biopsy"] = None
    table.loc[1::20, table.filter(regex=r"^r\d").columns] = None  # these have only a truth
    known = table.biopsy.notna()
    scrambled = table.copy()
    scrambled.loc[known, "biopsy"] = np.random.default_rng(seed).permutation(table.biopsy[known])
    keys = design | {"truth": "biopsy", "metric": "balanced_accuracy"}
    keys |= {"questions": [{"best_of": ["half", "third"]}]}
    found, logs = [], []
    for each in (table, scrambled):
        study = run(each, features, tmp_path, **keys)
        study.report()
        said = by_image(study)
        assert said.label.tolist() == each.set_index("image").biopsy[said.image].tolist()
        cases = hard_cases.gather(study, "vanilla")
        found.append([said.drop(columns="label"), cases, pd.read_csv(tmp_path / "picks.csv")])
        logs.append(trained(tmp_path))
    for one, other in zip(*found, strict=True):
        pd.testing.assert_frame_equal(one, other)
    assert logs[0] == logs[1]
    if design:
        assert set(said.image) == set(table.image[known])

    plain = by_image(run(table, features, tmp_path / "plain", **design, metric="balanced_accuracy"))
    both = plain.merge(said, on=["arm", "seed", "fold", "image"])
    assert len(both) > len(plain) / 2 and (both.prediction_x == both.prediction_y).all()


def test_the_report_sets_readers_majority_and_model_against_the_truth(tmp_path):
    table, features = data()
    study = run(table, features, tmp_path, truth="biopsy", private=False, folds=2)
    report, found = study.report().read_text(), pd.read_csv(tmp_path / "truth.csv").set_index("who")
    assert set(found.split) == {"test"}
    assert found.value["r2"] == pytest.approx(balanced_accuracy_score(table.biopsy, table.r2))
    decided = table[~is_tied(table)]
    majority = decided.filter(regex=r"^r\d").mode(axis=1)[0]
    assert found.loc["the label", ["images", "value"]].tolist() == pytest.approx(
        [len(decided), balanced_accuracy_score(decided.biopsy, majority)]
    )
    runs = by_image(study).query("arm == 'vanilla'").groupby(["seed", "fold"])
    area = np.mean([roc_auc_score(own.label, own.p_malignant) for _, own in runs])
    assert pd.read_csv(tmp_path / "performance.csv").value[0] == pytest.approx(area)
    assert "the column &#x27;biopsy&#x27;" in report and f"{100 * found.value['r2']:.1f}" in report

    judge(
        table,
        by_image(study),
        out=tmp_path / "j",
        votes=["r*"],
        group="patient",
        truth="biopsy",
        private=False,
    )
    for name in ("truth.csv", "performance.csv", "readers.csv"):
        assert (tmp_path / "j" / name).read_text() == (tmp_path / name).read_text()


def test_the_readers_are_scored_on_the_images_that_the_model_is(tmp_path):
    table, features = data()
    study = run(table, features, tmp_path, truth="biopsy", site="site", external=["far"])
    page, said = study.report().read_text(), by_image(study)
    found = pd.read_csv(tmp_path / "truth.csv").set_index(["who", "split"]).loc["Reader 1"]
    assert found.images.sum() == len(table)
    for split in ("test", "external"):
        own = table[table.image.isin(said.image[said.split == split])]
        assert found.value[split] == pytest.approx(balanced_accuracy_score(own.biopsy, own.r0))
    assert f"{100 * found.value['test']:.1f}" in page


def test_a_truth_may_be_renamed_and_one_that_is_swapped_is_refused(tmp_path):
    table, features = data()
    spelt = table.replace({"biopsy": {"malignant": "cancer"}})
    study = opened(spelt, features, tmp_path, truth="biopsy", rename={"cancer": "malignant"})
    assert not any("rename" in note for note in study.cohort.notes)
    table["biopsy"] = CLASSES[1 * (table.biopsy == "benign")]
    with pytest.raises(UserError, match="far below chance"):
        opened(table, features, tmp_path, truth="biopsy")


def test_methods_that_would_equal_plain_training_do_not_apply_to_two_readers(tmp_path):
    for readers in (2, 3):
        study = opened(*data(readers=readers), tmp_path)
        assert has(study, "votes") and has(study, "disputed labels") == (readers == 3)


def test_the_truth_is_never_a_vote_a_label_or_a_feature(tmp_path):
    table, features = data()
    table = table.rename(columns={"biopsy": "r9"})
    assert "r9" not in opened(table, features, tmp_path, truth="r9").cohort.votes
    frame = pd.DataFrame(features).add_prefix("f")
    for inputs, keys, message in [
        (features, {"votes": ["r0", "r1", "r9"]}, "cannot be in `data.votes`"),
        (features, {"label": "r9"}, "no other key may read"),
        (frame.assign(r9=1.0 * (table.r9 == "benign")), {}, "cannot be a feature"),
        (frame.assign(x=1.0 * (table.r9 == "benign")), {}, "looks like a copy"),
    ]:
        with pytest.raises(UserError, match=message):
            opened(table, inputs, tmp_path, truth="r9", **keys)
    for spoilt, message in [
        ("benigm", "'benigm' is not one of the classes"),
        (None, "under two classes"),
    ]:
        with pytest.raises(UserError, match=message):
            opened(table.replace({"r9": {"benign": spoilt}}), features, tmp_path, truth="r9")


def test_images_with_only_a_truth_are_tested_on_and_never_share_a_patient_with_training(tmp_path):
    table, features = data(300)
    table["split"] = np.select(
        [table.index < 180, table.index < 210], ["train", "validation"], "test"
    )
    table.loc[180:, table.filter(regex=r"^r\d").columns] = None
    cohort = opened(table, features, tmp_path, truth="biopsy", split="split").cohort
    assert cohort.test.image.tolist() == table.image[210:].tolist()
    assert len(cohort.validation) and cohort.validation.image.max() < table.image[180]
    table.loc[299, "patient"] = int(cohort.train.group.iloc[0])
    with pytest.raises(UserError, match=r"'i0299\.png' is to be tested, and shares its patient"):
        opened(table, features, tmp_path, truth="biopsy", split="split")


@pytest.mark.parametrize("design", DESIGNS)
def test_tied_images_move_no_other_train_nothing_again_and_count_for_the_readers(tmp_path, design):
    table, features = data()
    tied = is_tied(table)
    without = run(table[~tied], features[~tied], tmp_path, **design)
    before, said = trained(tmp_path), without.predictions()
    study = run(table, features, tmp_path, **design)
    assert trained(tmp_path) == before and study.predictions().equals(said)
    for cohort, other in zip(study.cohorts, without.cohorts, strict=True):
        assert cohort.table.equals(other.table) and len(cohort.unlabelled) == tied.sum() > 50
        assert (cohort.rows.groupby("group").split.nunique() == 1).all()
        assert set(cohort.undecided.split) == {"train"}

    report, inside = study.report().read_text(), table[table.site == "near"] if design else table
    yes = (inside.filter(regex=r"^r\d") == "benign").sum(axis=1)
    pairs, chance = (
        (yes * (yes - 1) + (4 - yes) * (3 - yes)).mean() / 12,
        (yes.mean() / 4) ** 2 + (1 - yes.mean() / 4) ** 2,
    )
    assert f"kappa was {(pairs - chance) / (1 - chance):.3f}" in report
    votes = study.cohort.votes.loc[study.cohort.rated.index]
    theirs = np.mean([cohen_kappa_score(votes[a], votes[b]) for a in votes for b in votes if a < b])
    assert pd.read_csv(tmp_path / "readers.csv").readers_kappa[0] == pytest.approx(theirs)
    assert theirs < 0.33 and "the test images are easier" in report


def test_one_reader_an_image_errs_as_often_as_a_reader_does(tmp_path):
    table, features = data(3000)
    study = opened(table, features, tmp_path, seeds=1)
    poorer = under(study.cohort, readers=1)
    assert (poorer.train.label != poorer.train.biopsy).mean() == pytest.approx(0.25, abs=0.025)
    assert poorer.test.image.equals(study.cohort.test.image)
    study.train("one", [Stage(poorer.train)], cohort=poorer)
    assert study.results.first("one").images == [
        len(study.cohort.train) + len(study.cohort.undecided)
    ]
    half = under(study.cohort, share=0.5)
    assert len(half.undecided) / len(study.cohort.undecided) == pytest.approx(0.5, abs=0.1)


def test_two_readers_make_a_study_and_a_stage_with_targets_may_take_their_ties(tmp_path):
    table, features = data(readers=2)

    def soft(inputs):
        study = opened(table, inputs, tmp_path, seeds=1)
        cohort = study.cohort
        rows = pd.concat([cohort.train, cohort.undecided])
        study.train("soft", [Stage(rows, targets=cohort.counts / 2)])
        return study, rows

    study, rows = soft(features)
    assert set(study.order("soft", 0)[0]) == set(rows.index) and len(rows) > len(study.cohort.train)
    with pytest.raises(UserError, match=r"have no label\. Give it `targets=`"):
        study.train("plain", [Stage(rows)])
    with pytest.raises(UserError, match=r"not in `cohort\.train`"):
        study.train("leak", [Stage(study.cohort.unscored, targets=study.cohort.counts / 2)])
    edited = np.where(is_tied(table).to_numpy()[:, None], -features, features)
    soft(edited)
    assert len(trained(tmp_path)) == 2


def test_a_tied_image_that_has_no_file_is_left_out(tmp_path):
    table, _ = data(60)
    for number, name in enumerate(table.image.drop(is_tied(table).idxmax())):
        save_noise(tmp_path / "images" / name, number)
    file = make_study_file(tmp_path, table, {"votes": ["r*"], "split": None})
    cohort = Study(file, tmp_path / "out").cohort
    assert [len(each) for each in cohort.left_out.values()] == [1]
    assert len(cohort.unlabelled) == is_tied(table).sum() - 1


@pytest.mark.slow
def test_a_sweep_on_pixels_with_a_truth_ties_folds_and_a_site_then_export(tmp_path):
    table, _ = data(180)
    for number, row in table.iterrows():
        save_noise(tmp_path / "images" / row.image, number, lift=60 * (row.biopsy == "malignant"))
    table.loc[::7, "biopsy"] = None
    keys = {"votes": ["r*"], "split": None, "truth": "biopsy", "site": "site", "external": ["far"]}
    notebooks = [
        "01_data_stats",
        "06_pathologist_kappa",
        "07_grad_cam",
        "09_verdict",
        "10_hard_cases",
        "11_conditions",
    ]
    file = make_study_file(
        tmp_path,
        table,
        keys,
        folds=2,
        metric="accuracy",
        notebooks=notebooks,
        training={"epochs": 2},
        conditions=[{"readers": 1, "share": 0.8, "arms": []}],
        questions=[{"arm": "curriculum", "controls": False}],
    )
    out = tmp_path / "out"
    easyfirst("run", file, "--out", out)
    said = pd.read_csv(out / "predictions.csv.gz").merge(
        pd.read_csv(out / "split.csv")[["row", "image"]]
    )
    assert set(said.image) == set(table.dropna().image)
    assert pd.read_csv(out / "readers.csv").readers_kappa.max() < 0.4
    easyfirst("export", out, "--arm", "vanilla", "--fold", 1, "--out", tmp_path / "model")
    again = pd.read_csv(
        io.StringIO(easyfirst("predict", tmp_path / "model", tmp_path / "images").stdout)
    )
    both = said.query("arm == 'vanilla' & fold == 1").merge(again, on="image")
    gaps = (both.p_malignant - both.malignant).abs().groupby(both.seed).max()
    assert gaps.min() < 1e-4

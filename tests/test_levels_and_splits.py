import numpy as np
import pytest

from easyfirst import Study
from easyfirst.data.levels import assign_levels
from easyfirst.data.summary import warnings
from easyfirst.errors import UserError
from tiny import make_study_file, simulate


@pytest.mark.parametrize(
    ("agreement", "levels"),
    [
        ([7 / 7, 6 / 7, 5 / 7, 4 / 7, 1], [1, 2, 3, 4, 1]),
        ([1, 3 / 4, 2 / 3, 1 / 2, 2 / 4, np.nan], [1, 2, 3, 4, 4, 4]),
        ([2 / 3, 1, 4 / 6], [2, 1, 2]),
        ([8, 7, 6, 5, 4, 3, 2, 1], [1, 1, 2, 2, 3, 3, 4, 4]),
        ([9] * 10 + [6, 5, 4, 3, 2, 1], [1] * 10 + [2, 2, 3, 3, 4, 4]),
        ([np.nan, np.nan], [1, 1]),
    ],
)
def test_levels_on_worked_values(agreement, levels):
    assert assign_levels(np.array(agreement)).tolist() == levels


def test_thresholds_are_each_levels_least_agreement():
    levels = assign_levels(np.array([1, 0.9, 0.8, 0.79, 0.5]), thresholds=[0.8, 0.6, 0.55])
    assert levels.tolist() == [1, 1, 1, 2, 3]


@pytest.mark.parametrize("seed", range(20))
def test_levels_follow_agreement_and_never_split_equal_values(seed):
    rng = np.random.default_rng(seed)
    agreement = rng.binomial(rng.integers(1, 60), rng.random(200) ** 0.3) / 60
    levels = assign_levels(agreement)
    assert set(levels) == set(range(1, min(4, len(set(agreement))) + 1))
    assert (levels[:, None] <= levels)[agreement[:, None] >= agreement].all()


def test_a_made_split_is_by_group_and_class_whatever_the_row_order(tmp_path):
    table = simulate(tmp_path, 200)
    cohorts = [
        Study(make_study_file(tmp_path, rows, {"split": None})).cohort
        for rows in (table, table.sample(frac=1, random_state=1))
    ]
    made = cohorts[0].table
    assert made.equals(cohorts[1].table) and made.groupby("group").split.nunique().max() == 1
    assert made.split.value_counts().to_dict() == {"train": 120, "test": 60, "validation": 20}


def test_identical_pixels_stay_together_or_are_an_error(tmp_path):
    table, images = simulate(tmp_path), tmp_path / "images"
    for number in range(85, 96):
        (images / f"scan{number:03}.png").write_bytes(
            (images / f"scan{number - 80:03}.png").read_bytes()
        )
    with pytest.raises(UserError, match=r"scan005\.png, scan085\.png have identical pixels"):
        Study(make_study_file(tmp_path, table))
    split = Study(make_study_file(tmp_path, table, {"split": None})).cohort.table.split
    assert list(split[5:16]) == list(split[85:])


def test_a_patient_in_train_and_test_is_named(tmp_path):
    table = simulate(tmp_path)
    table.loc[95, "patient"] = "p0"
    with pytest.raises(UserError, match="rows 2, 3, 97: 'p0' is in test and"):
        Study(make_study_file(tmp_path, table))


def test_six_patients_with_positives_in_two(tmp_path):
    table = simulate(tmp_path, 24).assign(patient=np.arange(24) // 4)
    table["label"] = np.where(table.patient < 2, "malignant", "benign")
    data = {"split": None, "votes": None, "label": "label"}
    with pytest.raises(UserError, match=r"validation split holds only one class.*validation: 0"):
        Study(make_study_file(tmp_path, table, data))
    cohort = Study(make_study_file(tmp_path, table, data | {"validation": 0})).cohort
    assert cohort.train.label.nunique() == cohort.test.label.nunique() == 2


def test_warnings_for_no_groups_and_a_level_of_one_class(tmp_path, study):
    assert warnings(study.cohort) == []
    table = simulate(tmp_path)
    table = table[(table.index % 8 != 1)]
    found = " ".join(warnings(Study(make_study_file(tmp_path, table, {"group": None})).cohort))
    assert "its own patient" in found and "Level 1 holds nearly one class: 100%" in found

"""`data.ordered`, on simulated votes."""

from fractions import Fraction
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from easyfirst import Stage, Study
from easyfirst.analysis import fairness, readers
from easyfirst.errors import UserError

WORDS = np.array(["none", "mild", "moderate", "severe"])


def study_of(votes, tmp_path, **keys):
    features = np.random.default_rng(0).normal(size=(len(votes), 4)).astype("float32")
    keys = {"votes": ["r*"], "group": None, "seeds": 1, "out": tmp_path} | keys
    return Study.from_frame(pd.DataFrame(votes).add_prefix("r"), features=features, **keys)


def noisy(images=200, readers=3):
    rng = np.random.default_rng(1)
    return (
        (rng.integers(4, size=(images, 1)) + rng.normal(0, 0.7, (images, readers)))
        .round()
        .clip(0, 3)
        .astype(int)
    )


def median(votes):
    ordered = sorted(votes)
    middle = Fraction(ordered[(len(votes) - 1) // 2] + ordered[len(votes) // 2], 2)
    return int(middle) + (middle.denominator == 2 and Fraction(sum(votes), len(votes)) > middle)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_label_is_the_median_vote_and_no_image_is_tied(tmp_path, count):
    votes = list(combinations_with_replacement(range(8, 13), count)) * 4
    cohort = study_of(votes, tmp_path, ordered=True).cohort
    assert cohort.classes == ["8", "9", "10", "11", "12"] and cohort.unlabelled.empty
    assert cohort.table.label.astype(int).tolist() == list(map(median, votes))
    assert cohort.table.agreement.tolist() == [each.count(median(each)) / count for each in votes]


def test_words_keep_their_listed_order_and_a_grade_that_no_image_has(tmp_path):
    votes = WORDS[np.where(noisy() == 2, 3, noisy())]
    assert study_of(votes, tmp_path, ordered=WORDS).cohort.classes == WORDS.tolist()


@pytest.mark.parametrize(
    ("spell", "keys", "message"),
    [
        (np.asarray, {}, "4 numbers. If they are grades, add `ordered: true`"),
        (np.asarray, {"ordered": [0, 3, 1, 2]}, "out of order"),
        (WORDS.take, {"ordered": True}, "no natural order"),
        (WORDS.take, {"ordered": WORDS[:3]}, "lacks 'severe'"),
        (WORDS.take, {"ordered": WORDS, "normal": "none"}, "Remove `normal`"),
    ],
)
def test_an_order_is_never_guessed(tmp_path, spell, keys, message):
    with pytest.raises(UserError, match=message):
        study_of(spell(noisy()), tmp_path, **keys)


def test_every_kappa_has_quadratic_weights(tmp_path):
    votes = noisy()
    study = study_of(votes, tmp_path, ordered=True)
    study.train("vanilla", [Stage(study.cohort.train)])

    def kappa(one, other):
        return cohen_kappa_score(one, other, weights="quadratic", labels=range(4))

    pairs = readers.between_readers(study.cohort, study.cohort.table.index)[1]
    assert pairs.iloc[0, 1] == pytest.approx(kappa(votes[:, 0], votes[:, 1]))
    said = study.predictions()
    tested, named = votes[said.row], said.prediction.astype(int)
    fair = fairness.against_readers(study, ["vanilla"]).iloc[0]
    theirs = np.mean([kappa(*each) for each in combinations(tested.T, 2)])
    ours = np.mean([kappa(named, each) for each in tested.T])
    assert (fair.model_kappa, fair.readers_kappa) == pytest.approx((ours, theirs))
    assert readers.each_with_the_others(study.cohort).kappa["mean"] == pytest.approx(theirs)
    assert readers.model_kappas(study, ["vanilla"], named=True).kappa[0] == pytest.approx(ours)
    within = np.mean([(one - other) ** 2 for one, other in combinations(votes.T, 2)])
    fleiss = readers.from_counts(study.cohort.counts, 4)["Fleiss' kappa"]
    assert fleiss == pytest.approx(1 - within / (2 * votes.var()))

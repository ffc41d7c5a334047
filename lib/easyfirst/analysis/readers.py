"""Agreement among readers, and between a model and the readers.

A rater is an array (images, answers): a row holds 1 at the answer given, or zeros for no vote.
A reader drawn at random for each image is the same kind of array, holding the vote shares.
"""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.errors import NotTrainedError
from easyfirst.evaluation import metrics
from easyfirst.evaluation.metrics import Threshold, decide
from easyfirst.evaluation.predictions import NAMED, Scores, gather, scores_of
from easyfirst.evaluation.protocols import last_best
from easyfirst.evaluation.results import arm_list
from easyfirst.store.keys import unscored_key
from easyfirst.study import Study

THRESHOLDS = np.arange(1, 50) / 50
DRAWS = 1000
SLOTS = (
    "Here each column of votes is a slot, which different people filled from image to image. So"
    " the figures are taken slot by slot, and describe a changing mix of readers, not one person."
)


def rater(cohort: Cohort) -> str:
    """The word for a column of votes."""
    return "slot" if cohort.data.slots else "reader"


def about_slots(cohort: Cohort) -> str:
    """What to say before any figure of one column of votes, if anything."""
    return SLOTS if cohort.data.slots else ""


def shown_votes(cohort: Cohort) -> pd.DataFrame:
    """Each column of votes, under a name that may be shown. A slot's never sounds like a person."""
    votes = cohort.shown_votes
    assert votes is not None
    if cohort.data.slots:
        return votes.set_axis([f"Slot {k + 1}" for k in range(votes.shape[1])], axis=1)
    return votes


def _answers(cohort: Cohort) -> list[str]:
    """The classes first, in the order of a model's probabilities."""
    return list(dict.fromkeys([*cohort.classes, *cohort.counts.columns]))


def named_readers(cohort: Cohort, rows: pd.Index) -> np.ndarray:
    """(readers, images, answers)."""
    assert cohort.votes is not None
    return np.equal.outer(cohort.votes.loc[rows].to_numpy().T, np.array(_answers(cohort), object))


def random_reader(cohort: Cohort, rows: pd.Index) -> np.ndarray:
    """(1, images, answers)."""
    counts = cohort.counts.loc[rows].reindex(columns=_answers(cohort), fill_value=0).to_numpy()
    return (counts / counts.sum(axis=1, keepdims=True).clip(1))[None]


def grades_of(cohort: Cohort) -> int:
    """How many of the first answers are grades, for which a kappa has quadratic weights."""
    return len(cohort.classes) if cohort.data.ordered else 0


def agreement_and_kappa(
    these: np.ndarray, those: np.ndarray, grades: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Raw agreement and Cohen's kappa of each pair of raters, on the images that both rated.

    An answer that is no grade has no distance from one, so it is left out.
    """
    these, those = (each[..., : grades or None] for each in (these, those))
    # With the answers first, every product is of contiguous matrices, and many times as fast.
    these, those = (np.ascontiguousarray(np.moveaxis(each, 2, 0), float) for each in (these, those))
    rated_here, rated_there = these.sum(axis=0), those.sum(axis=0)
    shared, same = rated_here @ rated_there.T, (these @ those.mT).sum(axis=0)
    near = np.tensordot(metrics.similarity(grades, True), those, 1) if grades else those
    agreed = (these @ near.mT).sum(axis=0) if grades else same
    by_chance = ((these @ rated_there.T) * (rated_here @ near.mT)).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return same / shared, metrics.kappa(agreed, by_chance, shared)


def between_readers(cohort: Cohort, rows: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Agreement and kappa for each pair of different readers."""
    readers, names = named_readers(cohort, rows), shown_votes(cohort).columns
    agreement, kappa = (
        pd.DataFrame(values, names, names).mask(np.eye(len(names), dtype=bool))
        for values in agreement_and_kappa(readers, readers, grades_of(cohort))
    )
    return agreement, kappa


def votes_and_agreement(cohort: Cohort) -> pd.DataFrame:
    """Each reader's number of votes, and the share of others' votes on those images that agree."""
    own = named_readers(cohort, cohort.counts.index)
    voted, counts = own.any(axis=2), own.sum(axis=0)
    same, beside = np.einsum("ria,ia->r", own, counts - 1), voted @ (counts.sum(axis=1) - 1)
    found = {"votes": voted.sum(axis=1), "agreement": same / np.where(beside, beside, np.nan)}
    return pd.DataFrame(found, shown_votes(cohort).columns).rename_axis(rater(cohort))


def from_counts(counts: pd.DataFrame, grades: int = 0) -> pd.Series:
    """What is known from only the number of votes, over the images with two or more."""
    counts = counts[counts.sum(axis=1) > 1]
    cast = counts.sum(axis=1)
    pairwise = ((counts * (counts - 1)).sum(axis=1) / (cast * (cast - 1))).mean()
    graded = counts.iloc[:, : grades or None]
    graded = graded[graded.sum(axis=1) > 1].to_numpy(float)
    near, size = metrics.similarity(graded.shape[1], bool(grades)), graded.sum(axis=1)
    agreed = pd.Series(((graded @ near * graded).sum(axis=1) - size) / (size * (size - 1))).mean()
    shares = pd.DataFrame(graded / size[:, None]).mean().to_numpy()
    chance = shares @ near @ shares
    return pd.Series(
        {
            "agreement in pairs": pairwise,
            "agreement with the majority": (counts.max(axis=1) / cast).mean(),
            "Fleiss' kappa": (agreed - chance) / (1 - chance) if chance < 1 else np.nan,
        }
    )


def kappa_curve(
    probabilities: np.ndarray, readers: np.ndarray, rule: Threshold = None, grades: int = 0
) -> np.ndarray:
    """A model's mean kappa with the readers at each threshold.

    With more than two classes there is none: the model's own `rule` stands at all of them.
    """
    if probabilities.shape[1] == 2:
        answers = (probabilities[:, 1] >= THRESHOLDS[:, None]).astype(int)
    else:
        answers = np.tile(decide(probabilities, rule), (len(THRESHOLDS), 1))
    kappas = agreement_and_kappa(np.eye(readers.shape[2])[answers], readers, grades)[1]
    return pd.DataFrame(kappas).mean(axis=1).to_numpy()


def rated(study: Study, arm: str, split: str) -> Scores:
    """An arm's scores, with those for the images that have votes and nothing to be scored against.

    An arm that kept no weights lacks them.
    """
    results = study.results

    def gather_all() -> Scores:
        table = pd.concat([gather(results, [arm], []), *_unscored(study, arm)], ignore_index=True)
        return scores_of(table, arm, split, table.fold.nunique(), results.metric)

    return results.once(("rated", arm, split), gather_all)


def _unscored(study: Study, arm: str) -> list[pd.DataFrame]:
    parts = []
    for view in study.results.by_fold(arm):
        try:
            cohort = study.cohort_behind(arm, view.fold)
        except NotTrainedError:
            return []
        rows = cohort.unscored
        for seed, choice in view.chosen(arm).items() if len(rows) else []:
            key = view.runs(arm)[seed].keys[choice.stage - 1]
            if (said := study.store.recall(unscored_key(key, cohort, view.chosen_by))) is None:
                return []
            facts = {"arm": arm, "seed": seed, "fold": view.fold, "row": rows.index, "label": ""}
            facts |= {"split": rows.split, "group": cohort.group_numbers[rows.index]}
            facts[NAMED] = np.array(cohort.classes, object)[decide(said, choice.threshold)]
            parts.append(
                pd.DataFrame(facts | {f"p_{n}": said[:, k] for k, n in enumerate(cohort.classes)})
            )
    return parts


def model_kappas(study: Study, arms: list[str], named: bool) -> pd.DataFrame:
    """Test kappa for each arm, seed, fold and threshold. `chosen` marks validation's pick."""
    raters, curves = named_readers if named else random_reader, []
    views = [(arm, view) for arm in arm_list(arms) for view in study.results.by_fold(arm)]
    for arm, view in views:
        cohort = study.cohort_behind(arm, view.fold)
        scores, grades = rated(study, arm, "test"), grades_of(cohort)
        own = (scores.images.fold == view.fold).to_numpy()
        on_test, on_validation = (
            raters(cohort, rows) for rows in (scores.images.index[own], cohort.validation.index)
        )
        for seed, choice in (
            each for each in view.chosen(arm).items() if each[0] in scores.by_seed
        ):
            held_out = kappa_curve(choice.validation, on_validation, choice.threshold, grades)
            if np.isnan(held_out).all():  # then the step nearest to the model's own threshold
                cut = choice.threshold if isinstance(choice.threshold, float) else 0.5
                held_out = -abs(THRESHOLDS - cut)
            threshold = THRESHOLDS[last_best(held_out)]
            kappas = kappa_curve(scores.by_seed[seed][own], on_test, choice.threshold, grades)
            curve = pd.DataFrame({"threshold": THRESHOLDS, "kappa": kappas})
            curves.append(
                curve.assign(arm=arm, seed=seed, chosen=threshold == THRESHOLDS, fold=view.fold)
            )
    return pd.concat(curves, ignore_index=True)


def model_answers(study: Study, arm: str, curves: pd.DataFrame) -> np.ndarray:
    """Each seed as a rater of `cohort.rated`, at the thresholds that `model_kappas` chose."""
    rows, chosen = study.cohort.rated.index, curves[curves.chosen & (curves.arm == arm)]
    scores, seeds = rated(study, arm, "test"), list(chosen.seed.unique())
    answers = np.zeros((len(seeds), len(rows), len(_answers(study.cohort))))
    places = rows.get_indexer(scores.images.index)
    for seed, fold, threshold in chosen[["seed", "fold", "threshold"]].itertuples(index=False):
        own, said = (scores.images.fold == fold).to_numpy() & (places >= 0), scores.by_seed[seed]
        named = decide(said, threshold) if said.shape[1] == 2 else scores.named[seed]
        answers[seeds.index(seed), places[own], named[own]] = 1
    return answers


def kappa_with_interval(
    these: np.ndarray,
    those: np.ndarray,
    groups: pd.Series,
    pairs: dict[Any, np.ndarray],
    folds: pd.Series | None = None,
    grades: int = 0,
) -> pd.DataFrame:
    """For each named mask of (these, those): its pairs' mean overlap, agreement and kappa.

    The 95% interval is from drawing whole groups with replacement. A pair that shares no image, or
    in which both always give one answer, has no kappa and is counted as undefined. With each
    image's fold, the figures are taken in each fold and averaged, as a model's always are.
    """
    patient, names = pd.factorize(groups)[0], pd.Index(list(pairs))
    masks = np.array([mask.ravel() for mask in pairs.values()], float)

    def means(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return masks @ np.nan_to_num(values.ravel()) / (masks @ ~np.isnan(values.ravel()))

    def mean_of_folds(times: np.ndarray) -> np.ndarray:
        """Agreement and kappa for each mask, with each image counted so many times."""
        found = np.array(
            [
                [
                    means(each)
                    for each in agreement_and_kappa(ours * times[rows, None], theirs, grades)
                ]
                for rows, ours, theirs in parts
            ]
        )
        with np.errstate(invalid="ignore"):
            return np.nansum(found, axis=0) / (~np.isnan(found)).sum(axis=0)

    def drawn(rng: np.random.Generator) -> np.ndarray:
        count = patient.max() + 1
        return mean_of_folds(
            np.bincount(rng.integers(count, size=count), minlength=count)[patient]
        )[1]

    fold = np.zeros(len(patient)) if folds is None else folds.to_numpy()
    parts = [(fold == k, these[:, fold == k], those[:, fold == k]) for k in np.unique(fold)]
    agreement, kappa = mean_of_folds(np.ones(len(patient)))
    draws = pd.DataFrame(map(drawn, [np.random.default_rng(0)] * DRAWS))
    # Limits from the draws that happen to be defined would be too narrow.
    low, high = np.where(draws.notna().mean() >= 0.975, draws.quantile([0.025, 0.975]), np.nan)
    found = {
        "images shared": means(these.sum(axis=2, dtype=float) @ those.sum(axis=2, dtype=float).T),
        "agreement": agreement,
        "kappa": kappa,
        "low": low,
        "high": high,
        "undefined pairs": (
            masks @ np.isnan(agreement_and_kappa(these, those, grades)[1].ravel())
        ).astype(int),
    }
    return pd.DataFrame(found, names).round({"images shared": 0}).astype({"images shared": int})


def over_folds(curves: pd.DataFrame) -> pd.DataFrame:
    """`model_kappas` with one curve a seed."""
    return curves.groupby(["arm", "seed", "threshold"], sort=False, as_index=False).kappa.mean()


def kappas_by_seed(curves: pd.DataFrame) -> pd.DataFrame:
    """Each arm's and seed's kappa at the chosen threshold, and at the top of each fold's curve."""
    by = ["arm", "seed"]
    chosen = curves[curves.chosen].groupby(by, sort=False).kappa.mean()
    best = curves.groupby([*by, "fold"]).kappa.max().groupby(by).mean()
    return pd.DataFrame({"chosen": chosen, "best": best}, chosen.index)


def _present(cohort: Cohort) -> tuple[np.ndarray, pd.Index]:
    """The readers of any tested image, as raters, and their names."""
    present = shown_votes(cohort).loc[cohort.rated.index].notna().any()
    return named_readers(cohort, cohort.rated.index)[present], present.index[present]


def each_with_the_others(cohort: Cohort) -> pd.DataFrame:
    """Each reader's mean kappa with the others on the tested images, and the mean of all pairs."""
    raters, names = _present(cohort)
    same = np.eye(len(names), dtype=bool)
    pairs = {name: ~same & same[at][:, None] for at, name in enumerate(names)}
    found = kappa_with_interval(
        raters,
        raters,
        cohort.rated.group,
        pairs | {"mean": np.triu(~same)},
        None,
        grades_of(cohort),
    )
    return found.rename_axis(rater(cohort))


def each_pair(cohort: Cohort, most_readers: int = 12) -> pd.DataFrame:
    """Among the first so many readers."""
    raters, names = (each[:most_readers] for each in _present(cohort))
    same = np.eye(len(names), dtype=bool)
    pairs = {
        f"{names[a]} and {names[b]}": np.outer(same[a], same[b])
        for a, b in combinations(range(len(names)), 2)
    }
    found = kappa_with_interval(raters, raters, cohort.rated.group, pairs, None, grades_of(cohort))
    return found.drop(columns="undefined pairs").rename_axis(f"{rater(cohort)}s")


def models_with_readers(study: Study, curves: pd.DataFrame, named: bool) -> pd.DataFrame:
    """For each arm of `model_kappas`, its seeds' mean kappa with an interval over groups."""
    cohort, tested, rows = study.cohort, study.cohort.rated, []
    raters = _present(cohort)[0] if named else random_reader(cohort, tested.index)
    for arm in curves.arm.unique():
        models = model_answers(study, arm, curves)
        pairs = {arm: np.ones((len(models), len(raters)))}
        rows.append(
            kappa_with_interval(
                models, raters, tested.group, pairs, tested.get("fold"), grades_of(cohort)
            )
        )
    return pd.concat(rows).rename_axis("arm")

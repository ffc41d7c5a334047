"""Is the model as good as a reader? Each reader is replaced in turn by a model as ready to say yes.

Only definite votes count, since a model never says "unsure". No reader is scored against a
majority that includes them.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from easyfirst.analysis.classes import FALSE_ALARMS
from easyfirst.files import frame_csv
from easyfirst.store.outputs import write_result
from easyfirst.study import Study

FILE = "readers.csv"
COLUMNS = ["arm", "split", "model_kappa", "readers_kappa", "difference", "low", "high"]
MOST_READERS = 30  # the busiest: the work grows with the square of their number
FEWEST_GROUPS, NO_VOTE = 5, -1


def definite_votes(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """Each reader's class for each of these rows, as its number."""
    assert study.cohort.votes is not None
    places = {name: at for at, name in enumerate(study.cohort.classes)}
    votes = study.cohort.votes.loc[rows.index].map(lambda answer: places.get(answer, NO_VOTE))
    cast = (votes != NO_VOTE).sum()
    busiest = cast[cast > 0].nlargest(MOST_READERS).index
    return votes[[name for name in votes if name in busiest]]


def stand_in(probabilities: np.ndarray, reader: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The model's answers on a reader's images: in each fold, as many positives as that reader."""
    if probabilities.shape[1] > 2:
        return np.where(reader == NO_VOTE, NO_VOTE, probabilities.argmax(axis=1))
    answers = np.full(len(reader), NO_VOTE)
    for fold in np.unique(folds):
        own = np.flatnonzero((folds == fold) & (reader != NO_VOTE))
        ranked = own[np.argsort(-probabilities[own, 1], kind="stable")]
        answers[ranked] = np.arange(len(own)) < reader[own].sum()
    return answers


def _kappas(one: np.ndarray, other: np.ndarray, group: np.ndarray, classes: int) -> np.ndarray:
    """Kappa on all the images that both rated, and then without each group in turn."""
    both, count = (one != NO_VOTE) & (other != NO_VOTE), group.max() + 1

    def totals(bins: np.ndarray, width: int) -> np.ndarray:
        by_group = np.bincount((group * width + bins)[both], minlength=count * width)
        by_group = by_group.reshape(count, width)
        return by_group.sum(axis=0) - np.vstack([np.zeros(width), by_group])

    ours, theirs, agreed = totals(one, classes), totals(other, classes), totals(one == other, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        shared = agreed.sum(axis=1)
        chance = (ours * theirs).sum(axis=1) / shared**2
        return np.where(chance < 1, (agreed[:, 1] / shared - chance) / (1 - chance), np.nan)


def fair_kappas(
    models: Sequence[np.ndarray], votes: np.ndarray, groups: np.ndarray, folds: np.ndarray
) -> list[float]:
    """The models' mean kappa, the readers', and their difference with a 95% jackknife interval."""
    group, classes = pd.factorize(groups)[0], models[0].shape[1]
    stand_ins = [[stand_in(model, reader, folds) for model in models] for reader in votes.T]
    sums, pairs = np.zeros((2, group.max() + 2)), np.zeros(group.max() + 2)
    for j, k in permutations(range(votes.shape[1]), 2):
        ours = np.mean(
            [_kappas(each, votes[:, k], group, classes) for each in stand_ins[j]], axis=0
        )
        both = np.stack([ours, _kappas(votes[:, j], votes[:, k], group, classes)])
        is_defined = ~np.isnan(both).any(axis=0)
        sums, pairs = sums + np.where(is_defined, both, 0), pairs + is_defined
    model, readers = sums / np.where(pairs > 0, pairs, np.nan)
    gap, without, count = model[0] - readers[0], (model - readers)[1:], group.max() + 1
    reach = np.nan
    if count >= FEWEST_GROUPS:
        reach = stdtrit(count - 1, 0.975) * ((count - 1) * without.var()) ** 0.5
    return [
        model[0],
        readers[0],
        gap,
        np.maximum(-1 - readers[0], gap - reach),
        np.minimum(1 - readers[0], gap + reach),
    ]


def _tested(study: Study, arm: str) -> Iterator[tuple[str, pd.DataFrame, list[np.ndarray]]]:
    """For each split, its rows with their folds, and the probabilities of each model."""
    views = study.results.by_fold(arm)
    rows = pd.concat(view.cohort(arm).test.assign(fold=view.fold) for view in views)
    chosen = [view.chosen(arm) for view in views]
    seeds = [seed for seed in chosen[0] if all(seed in each for each in chosen)]
    if seeds:
        yield "test", rows, [np.concatenate([each[seed].test for each in chosen]) for seed in seeds]
    if seeds and len(external := views[0].cohort(arm).external):
        models = [
            view.external(view.runs(arm)[seed], each[seed].stage)
            for view, each in zip(views, chosen, strict=True)
            for seed in seeds
        ]
        yield "external", external.assign(fold=1), models


def against_readers(study: Study, arms: Sequence[str]) -> pd.DataFrame:
    found = []
    for arm in arms:
        for split, rows, models in _tested(study, arm):
            votes = definite_votes(study, rows).to_numpy(int)
            figures = fair_kappas(models, votes, rows.group.to_numpy(), rows.fold.to_numpy())
            found.append([arm, split, *figures])
    return pd.DataFrame(found, columns=COLUMNS)


def save(study: Study, table: pd.DataFrame) -> None:
    write_result(study.outputs, FILE, frame_csv(table), study.arms_in_use)


def sentences(study: Study, table: pd.DataFrame) -> list[str]:
    said = []
    for arm, split, model, readers, gap, low, high in table.itertuples(index=False):
        where = "On the test images" if split == "test" else "At the external site"
        if np.isnan(gap):
            said.append(f"{where}, no two readers' definite votes give a kappa.")
            continue
        if np.isnan(low):
            interval, reading = (
                "too few groups for an interval",
                "is neither clearly better nor clearly worse than",
            )
        else:
            interval = f"95% interval {_signed(low)} to {_signed(high)}"
            reading = "is neither clearly better nor clearly worse than"
            if low > 0 or high < 0:
                reading = (
                    f"agrees {'more' if low > 0 else 'less'} with a reader than do the rest of"
                )
        said.append(
            f"{where}, the model from {study.results.title(arm)} {reading} these readers. Its"
            f" kappa with them is {model:z.3f}, and theirs with each other is {readers:z.3f}: a"
            f" difference of {_signed(gap)} ({interval})."
        )
    return list(dict.fromkeys(said))


def _signed(value: float) -> str:
    """With a third decimal where two would hide which side of zero it is on."""
    if round(value, 3) == 0:
        return "0.00"
    if round(value, 2) == 0:
        return f"{value:+.3f}"
    return f"{value:+.2f}"


def on_the_roc(study: Study, arm: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each reader's point, and the model's mean curve, against the other readers' majority."""
    from sklearn.metrics import roc_curve

    points, curves = [], []
    for split, rows, models in _tested(study, arm):
        votes, folds = definite_votes(study, rows), rows.fold.to_numpy()
        for reader in votes:
            others = votes.drop(columns=reader)
            lead = ((others == 1).sum(axis=1) - (others == 0).sum(axis=1)).to_numpy()
            said, truth = votes[reader].to_numpy(), lead > 0
            judged = (said != NO_VOTE) & (lead != 0)
            if len(set(truth[judged])) < 2:
                continue
            points.append(
                [split, reader, said[judged & ~truth].mean(), said[judged & truth].mean()]
            )
            for own in (judged & (folds == fold) for fold in np.unique(folds)):
                for model in models if len(set(truth[own])) == 2 else []:
                    curve = roc_curve(truth[own], model[own, 1])[:2]
                    curves.append([split, *np.interp(FALSE_ALARMS, *curve)])
    columns = ["split", "reader", "false alarms", "sensitivity"]
    means = pd.DataFrame(curves, columns=["split", *FALSE_ALARMS]).groupby("split").mean()
    return pd.DataFrame(points, columns=columns), means.T

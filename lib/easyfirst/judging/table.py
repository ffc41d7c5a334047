"""Joins predictions to their labels, and refuses any that would not make a fair comparison."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from easyfirst.data.tables.labels import Labels
from easyfirst.data.tables.names import Names, without_extension
from easyfirst.data.tables.text import messages_for, natural
from easyfirst.errors import UserError, counted, in_a_sentence, listing, quoted
from easyfirst.evaluation.metrics import influence
from easyfirst.evaluation.predictions import NAMED
from easyfirst.judging.reading import NONE, Part
from easyfirst.judging.scores import misplaced

UNKNOWN, UNLABELLED = -1, -2
IN_STEP = 0.75  # the least AUC of scores for their own predictions, whose thresholds may vary
FEW = 3  # examples in a message


class Joined(NamedTuple):
    table: (
        pd.DataFrame
    )  # as in predictions.csv.gz. An image with nothing to score it by has no label
    said: list[str]  # what was taken for what


def _refuse(problems: Iterator[str] | list[str]) -> None:
    if found := list(problems):
        raise UserError(*found)


def _places(names: Sequence[str], labels: Labels) -> np.ndarray:
    """Each name's row among the labels. A path or an extension may differ, as it may for a file."""
    known = {name: UNLABELLED for own in labels.left_out.values() for name in own}
    known |= {name: row for row, name in enumerate(labels.table.image)}
    found = {name: known[name] for name in names if name in known}
    if rest := [name for name in names if name not in known]:
        files = Names(list(known))
        for spell in (str, without_extension, lambda name: name.removesuffix(".0")):
            candidates = files.resolve([spell(name) for name in rest], [])
            found |= {n: known[own[0]] for n in rest if len(own := candidates[spell(n)]) == 1}
            rest = [name for name in rest if not candidates[spell(name)]]
    return np.array([found.get(name, UNKNOWN) for name in names])


def _numbered(texts: pd.Series, first: int) -> np.ndarray:
    """In their natural order. A blank is one less than the `first`."""
    codes, names = pd.factorize(texts)
    order = {name: at for at, name in enumerate(sorted(filter(None, names), key=natural), first)}
    return np.array([order.get(name, first - 1) for name in names])[codes]


class _Rows:
    """Every part's rows. `place` is the image's row among the labels."""

    def __init__(self, parts: Sequence[Part], labels: Labels) -> None:
        self.images, self.said = labels.table, list[str]()
        self.arms = list(dict.fromkeys(part.arm for part in parts))
        self.rows = pd.concat((self._placed(part, labels) for part in parts), ignore_index=True)
        self.probabilities = np.concatenate([part.probabilities for part in parts])
        if (unlabelled := self.rows.place == UNLABELLED).any():
            count = counted(self.rows.image[unlabelled].nunique(), "image")
            self.said.append(
                f"The predictions for {count} that the study leaves out were not used."
            )
            self.rows, self.probabilities = self.rows[~unlabelled], self.probabilities[~unlabelled]
        if self.rows.empty:
            raise UserError("The predictions are all for images that the study leaves out.")
        self.rows["is_external"] = (self.images.split == "external").to_numpy()[self.rows.place]
        if self.rows.is_external.all():
            self.rows["is_external"] = False
            self.said.append("All the images were external, so they are the test images here.")

    def _placed(self, part: Part, labels: Labels) -> pd.DataFrame:
        names = part.rows.image.cat
        place = _places(names.categories.tolist(), labels)[names.codes]
        _refuse(
            messages_for(
                part.rows[place == UNKNOWN].drop_duplicates("image"),
                lambda row: f"'{row.image}' matches none of the labels' images, or several",
                f"Name the images as the labels do, such as '{labels.table.image.iloc[0]}'",
            )
        )
        return part.rows.assign(place=place, arm=self.arms.index(part.arm))

    def some(self, places: Sequence[int] | pd.Index | np.ndarray) -> str:
        names = [f"'{name}'" for name in self.images.image.iloc[places[:FEW]]]
        return f"{counted(len(places), 'image')}, such as {listing(names)}"

    def model(self, arm: int, seed: object) -> str:
        return f"'{self.arms[arm]}'" + (f", seed {seed}," if seed != "" else "")


def _settle_folds(given: _Rows) -> None:
    """Numbers them from 1. An external image with none is in fold 0."""
    rows = given.rows
    rows["k"] = rows.groupby("arm").fold.transform(lambda own: _numbered(own, 1)).astype(int)
    inside = rows[~rows.is_external]
    if inside.k[inside.k > 0].nunique() < 2:
        rows["k"] = rows.k.where(rows.is_external & (rows.k.max() > 1), 1)
        if rows.k.nunique() == 1:
            return
    pairs = inside[inside.k > 0].drop_duplicates(["place", "k"])
    patients = given.images.group.iloc[pairs.place].set_axis(pairs.index)
    is_parted = (
        pairs.k.groupby(given.images.patient.to_numpy()[pairs.place]).transform("nunique") > 1
    )
    if len(parted := patients[is_parted].unique()):
        raise UserError(
            f"{counted(len(parted), 'patient')} would be tested in two folds, such as"
            f" {quoted(parted[:FEW].tolist())}. Each patient needs one fold, the same for every arm"
            " and seed, or a model is tested on a patient that it was trained on. If instead every"
            " fold's model scored the same held-out images, name their site in `data.external`, or"
            " call that column `seed`."
        )
    fold_of = pairs.set_index("place").k
    has_none = (rows.k == 0) & ~rows.is_external
    lacking = rows.arm[has_none].unique()
    if len(mixed := rows[has_none & rows.arm.isin(pairs.arm.unique())]) or pairs.empty:
        _refuse(
            messages_for(
                mixed,
                lambda _: "the fold is blank",
                "Fill it in, or name the site in `data.external`",
            )
        )
        raise UserError("Only the external images have folds. Give the others theirs.")
    if len(lacking):
        names = quoted([given.arms[arm] for arm in lacking])
        given.said.append(f"{names} gave no folds, and was scored in those of the other arms.")
        rows.loc[has_none, "k"] = rows.place[has_none].map(fold_of).fillna(1).astype(int)
    outside = set(rows.k[rows.is_external].unique())
    if outside and outside not in ({0}, set(fold_of.unique())):
        raise UserError(
            "Give every arm's external images either a row for each fold's model, or one row with a"
            " blank fold."
        )


def _missing_or_repeated(given: _Rows) -> Iterator[str]:
    rows, folds = given.rows, given.rows.k.max() + 1
    item = rows.place * folds + rows.k * rows.is_external
    outside = rows[rows.is_external]
    each_fold = np.add.outer(outside.place.unique() * folds, outside.k.unique())
    every = np.union1d(item.unique(), each_fold)
    repeated, missing = [], []
    for (arm, seed), own in item.groupby([rows.arm, rows.seed], sort=False, observed=True):
        counts, model = (
            np.bincount(every.searchsorted(own), minlength=len(every)),
            given.model(arm, seed),
        )
        if len(twice := np.unique(every[counts > 1] // folds)):
            repeated.append(f"{model} has several rows for {given.some(twice)}.")
        if len(absent := np.unique(every[counts == 0] // folds)):
            missing.append(f"{model} is missing {given.some(absent)}.")
    cures = (
        "Give each model one row an image. If they are different models, add `arm` or `seed`, or"
        " give the files or frames different names.",
        "Every model must be judged on the same images. Predict those, or leave them out of all."
        + " An external image needs a row for each fold, or one with a blank fold."
        * (outside.k.nunique() > 1),
    )
    for found, cure in zip((repeated, missing), cures, strict=True):
        more = [f"So it is for {counted(len(found) - FEW, 'more model')}."] * (len(found) > FEW)
        if found:
            yield " ".join([*found[:FEW], *more, cure])


def _on_both_sides(given: _Rows) -> Iterator[str]:
    judged = given.images.iloc[given.rows.place.unique()]
    is_external = judged.split == "external"
    both = judged.group[
        is_external & judged.patient.isin(set(judged.patient[~is_external]))
    ].unique()
    if len(both):
        yield (
            f"{counted(len(both), 'patient')} would be both external and not, such as"
            f" {quoted(both[:FEW].tolist())}. Correct their sites or groups."
        )


def _settle_seeds(given: _Rows) -> None:
    rows = given.rows
    seeds = rows.groupby("arm").seed.unique().map(set)
    several = [own for own in seeds if len(own) > 1]
    if len(set(map(len, several))) > 1:
        counts = [f"'{given.arms[arm]}' has {len(own)}" for arm, own in enumerate(seeds)]
        raise UserError(
            f"The arms differ in their number of seeds: {in_a_sentence(counts)}. Seeds are compared"
            " in pairs, so give each arm as many, or only one."
        )
    is_shared = all(own == several[0] for own in several)
    if is_shared and all(
        seed.isdecimal() and str(int(seed[:9])) == seed for seed in set().union(*seeds)
    ):
        codes, texts = pd.factorize(rows.seed)
        rows["number"] = np.array(list(map(int, texts)))[codes]
        return
    rows["number"] = rows.groupby("arm").seed.transform(lambda own: _numbered(own, 0).clip(0))
    if not is_shared:
        given.said.append("The arms' seeds had different names, and were paired in their order.")


def _swapped(given: _Rows, classes: list[str], targets: np.ndarray) -> Iterator[str]:
    rows, patients = given.rows.reset_index(drop=True), pd.factorize(given.images.patient)[0]
    place, named, found = rows.place.to_numpy(), rows.named.to_numpy(), dict[int, list[str]]()
    for (arm, seed), own in rows[targets[place] > NONE].groupby(["arm", "seed"], observed=True):
        sets = [each.index for _, each in own.groupby(["is_external", "k"])]
        sets[:0] = [own.index[~own.is_external]] * (len(sets) > 1)
        checks = [(targets[place[at]], at, "its scores") for at in sets]
        if len(classes) > 2 and own.named.min() > NONE:
            checks.append((named[own.index], own.index, "its predictions"))
        for truth, at, what in checks:
            if wrong := misplaced(truth, patients[place[at]], given.probabilities[at]):
                pairs = [f"'{classes[k]}' for '{classes[other]}'" for k, other in wrong.items()]
                found.setdefault(arm, []).append(
                    f"{given.model(arm, seed)} has swapped classes: on {len(at):,} images, {what}"
                    f" clearly give {listing(pairs, FEW)}."
                )
                break
    for first, *rest in found.values():
        more = f" So it is for {counted(len(rest), 'more seed')}." if rest else ""
        positive = (
            f" `score` is that of '{classes[1]}', unless `data.positive` names the other."
            if len(classes) == 2
            else ""
        )
        yield f"{first}{more} Check the columns' names.{positive}"


def _contradictions(given: _Rows, classes: list[str], targets: np.ndarray) -> Iterator[str]:
    """Of the labels, by a table's own `label`; and of two classes' scores, by its `prediction`."""
    rows, voted = (
        given.rows.reset_index(drop=True),
        pd.Index(classes).get_indexer(given.images.label),
    )
    yield from messages_for(
        rows[
            (rows.stated > NONE)
            & (rows.stated != targets[rows.place])
            & (rows.stated != voted[rows.place])
            & (voted[rows.place] > NONE)
        ].drop_duplicates("place"),
        lambda row: (
            f"the label of '{row.image}' is '{classes[row.stated]}', and the study's is not"
        ),
        "Check that the names are the study's. If they are, remove the column `label`",
    )
    for (arm, seed), own in (
        rows.groupby(["arm", "seed"], observed=True) if classes[2:] == [] else []
    ):
        said, scores = own.named.to_numpy(), given.probabilities[own.index, 1]
        if set(np.unique(said)) == {0, 1} and influence(said == 1, scores)[0] < IN_STEP:
            yield (
                f"{given.model(arm, seed)} has a `prediction` that does not follow its scores. Are"
                f" the classes swapped? The score is that of '{classes[1]}', and not the"
                " confidence."
            )
            return


def _one_class(given: _Rows, targets: np.ndarray) -> Iterator[str]:
    tested = given.rows[~given.rows.is_external].drop_duplicates("place")
    known = pd.Series(targets[tested.place], tested.index).replace(NONE, np.nan)
    classes = known.groupby(tested.k).nunique()
    if len(classes) == 1 and classes.iloc[0] < 2:
        yield "Under two classes are known among the test images, so they cannot be scored."
    elif len(alone := classes[classes < 2]):
        yield (
            f"{len(alone)} of the {len(classes)} folds have images of only one class, so they have"
            " no AUC. Make folds that each hold every class."
        )


def join(parts: Sequence[Part], labels: Labels) -> Joined:
    given, classes = _Rows(parts, labels), labels.classes
    targets = pd.Index(classes).get_indexer(labels.table.get("truth", labels.table.label))
    _settle_folds(given)
    _refuse([*_missing_or_repeated(given), *_on_both_sides(given), *_one_class(given, targets)])
    _settle_seeds(given)
    _refuse(_contradictions(given, classes, targets))
    _refuse(_swapped(given, classes, targets))

    def texts(
        names: Sequence[str] | pd.Series, codes: pd.Series | np.ndarray
    ) -> pd.api.extensions.ExtensionArray:
        return pd.array(list(names), dtype="str").take(np.asarray(codes, int), allow_fill=True)

    rows, images = given.rows, labels.table
    columns = {
        "arm": texts(given.arms, rows.arm),
        "task": "label",
        "seed": rows.number.to_numpy(int),
        "fold": rows.k.to_numpy(),
        "row": rows.place.to_numpy(),
        "group": pd.factorize(images.patient)[0][rows.place],
        "site": texts(images.site, rows.place) if "site" in images else "",
        "split": texts(["test", "external"], rows.is_external),
        "label": texts(classes, targets[rows.place]),
        NAMED: texts(classes, rows.named),
    }
    scores = {f"p_{name}": given.probabilities[:, k] for k, name in enumerate(classes)}
    return Joined(pd.DataFrame(columns | scores), given.said)

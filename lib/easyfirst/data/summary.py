"""What `easyfirst check` and the first notebook say about a cohort."""

import pandas as pd

from easyfirst.data.cohort import Cohort
from easyfirst.data.doubts import doubts
from easyfirst.data.tables.formats import WORKBOOKS
from easyfirst.data.tables.sheet import table_files
from easyfirst.errors import counted, in_a_sentence, listing, no_effect
from easyfirst.settings import Data, Settings

NEARLY_ONE_CLASS = 0.9
FEW_IMAGES = 5
SPLITS = ["train", "validation", "test", "external"]
AUGMENTATION = {
    "histology": "colour jitter, flips and quarter turns",
    "radiograph": "horizontal flips and rotations within 15 degrees",
    "flips": "flips and quarter turns",
    "none": "the images are left as they are",
}
ONE_LEVEL = (
    "There is no agreement curriculum, as {why}. The notebooks 05_vog_elbow, 08_rivals and"
    " 10_hard_cases need no votes, and run if `notebooks` lists them."
)


def by_split(cohort: Cohort, column: str) -> pd.DataFrame:
    """Counts of images by a column and by split, with totals."""
    counts = pd.crosstab(cohort.table[column], cohort.table.split)
    counts = counts[[split for split in SPLITS if split in counts]].rename_axis(columns=None)
    if column == "label":
        counts = counts.reindex(cohort.classes, fill_value=0).rename_axis("class")
    elif column == "level":
        counts = counts.rename(index=cohort.level_names)
    counts = counts.assign(total=counts.sum(axis=1))
    return pd.concat([counts, counts.sum().to_frame("total").T]).rename_axis(counts.index.name)


def by_fold(cohort: Cohort) -> pd.DataFrame:
    """Each fold's test images by class, and its groups."""
    rows = cohort.tested
    counts = (
        pd.crosstab(rows.fold, rows.label)
        .reindex(columns=cohort.classes, fill_value=0)
        .rename_axis(columns=None)
    )
    sizes = rows.groupby("fold").group.agg(images="size", groups="nunique")
    return pd.concat([counts, sizes], axis=1)


def no_curriculum(cohort: Cohort) -> str:
    """Why there are no stages of agreement, if there are none."""
    if len(cohort.levels) > 1:
        return ""
    if not cohort.has_votes:
        return ONE_LEVEL.format(why="no image has more than one reader")
    if cohort.train.agreement.min() == 1:
        return ONE_LEVEL.format(why="the readers agree on every training image with a label")
    return ONE_LEVEL.format(why="there is one level")


def _idle_keys(cohort: Cohort) -> list[str]:
    data = cohort.data
    workbooks = [path.suffix.lower() in WORKBOOKS for path in table_files(data)]
    reasons = {
        "sample": data.recipe not in ("fracatlas", "simulated-elbow") and "no recipe here samples",
        "source": data.recipe in (None, "simulated-elbow") and "no recipe here reads it",
        "sheet": not any(workbooks) and "the table is not a workbook",
        "encoding": all(workbooks) and "the table is a workbook",
        "test": (data.split and "the table gives the split") or (cohort.folds > 1 and "of `folds`"),
        "feature_columns": not cohort.feature_names and "the features are not in a table",
        "crop": data.features and "the study trains on `data.features`",
        "thresholds": not cohort.has_votes and "no image has two votes",
        "slots": cohort.votes is None and "the table does not say who voted",
        "positive": len(cohort.classes) > 2 and "there are more than two classes",
    }
    given = data.model_dump(exclude_defaults=True)
    return [no_effect(f"data.{key}", why) for key, why in reasons.items() if why and key in given]


def warnings(cohort: Cohort) -> list[str]:
    return [*cautions(cohort), *_idle_keys(cohort)]


def _copies(cohort: Cohort) -> str:
    kind = "pair" if set(map(len, cohort.conflicts)) == {2} else "set"
    same = "pixels" if cohort.features is None else "pixels or features"
    return (
        f"In {counted(len(cohort.conflicts), kind)} of images, the {same} are the same and the"
        " labels are different. Each stays in one split, and no model can get it all right."
    )


def _in_the_terminal(cohort: Cohort) -> list[str]:
    """The warnings, with the names that a report may not show."""
    names = listing([in_a_sentence(each[:4]) for each in cohort.conflicts], 10)
    named = {_copies(cohort): f" They are: {names}."}
    return [f"Warning: {each}{named.get(each, '')}" for each in warnings(cohort)]


def ungrouped(data: Data) -> str:
    why = "Every group has one image" if data.group else "The study says `group: null`"
    return (
        f"{why}, so each image is taken as its own patient. If images share a patient or a slide,"
        " the results flatter and the intervals are too narrow: name that column in `data.group`,"
        " or take it from the images' names with `data.extract`."
    )


def cautions(cohort: Cohort) -> list[str]:
    """What leaves the result right, and bears on how to read it. None names a file or a reader."""
    found = list(dict.fromkeys(cohort.notes))
    found += [] if cohort.has_groups else [ungrouped(cohort.data)]
    found += [_copies(cohort)] if cohort.conflicts else []
    sizes = cohort.table.label.value_counts()
    if rare := [repr(name) for name in sizes.index[sizes < FEW_IMAGES]]:
        found.append(
            f"The class {listing(rare)} has under {FEW_IMAGES} images. Is it a misspelling?"
        )
    for level, labels in cohort.train.groupby("level").label:
        shares = labels.value_counts(normalize=True)
        if shares.iloc[0] >= NEARLY_ONE_CLASS and len(cohort.levels) > 1:
            found.append(
                f"Level {level} holds nearly one class: {shares.iloc[0]:.0%} of its training images"
                f" are '{shares.index[0]}'. A curriculum then changes the class balance as well."
            )
    if cohort.has_votes and (alone := int(cohort.table.agreement.isna().sum())):
        found.append(f"{alone} images have under two votes, so no agreement. They join last.")
    if (
        absent := sorted(set(cohort.classes) - set(cohort.test.label))
        if not cohort.data.ordered
        else []
    ):
        found.append(f"No test image is {listing(absent)}, so the AUC leaves that out.")
    return found + doubts(cohort)


def headline(cohort: Cohort) -> str:
    table = cohort.table
    kind = "simulated images" if cohort.data.simulated else "images"
    kind += " with a label" * bool(len(cohort.unlabelled))
    groups = f" in {cohort.patients.nunique():,} groups" if cohort.has_groups else ""
    positive = f" The positive class is '{cohort.classes[1]}'." if len(cohort.classes) == 2 else ""
    names = f": {in_a_sentence(cohort.classes)}" if len(cohort.classes) <= 6 else ""
    return f"{len(table):,} {kind}{groups}, of {len(cohort.classes)} classes{names}.{positive}"


def size_in_words(ranges: list[list[int]]) -> str:
    high, wide = (" to ".join(map(str, dict.fromkeys(ends))) for ends in ranges)
    return f"{wide} pixels wide and {high} high"


def who_read(cohort: Cohort) -> str:
    """Where the labels came from, in a sentence that names no one."""
    if not cohort.has_votes:
        return "Each image had one label."
    cast = cohort.inside.votes
    each = " to ".join(map(str, dict.fromkeys([cast.min(), cast.max()])))
    who = "simulated readers" if cohort.data.simulated else "readers"
    source = (
        "the table's own label"
        if cohort.data.label
        else "their median"
        if cohort.data.ordered
        else "their majority"
    )
    where = "internal image" if len(cohort.external) else "image"
    return f"Each {where} was read by {each} {who}, and its class was taken from {source}."


def meaning(cohort: Cohort) -> list[str]:
    """What was done to the table to get each image's class."""
    said = [
        f"The class '{name}' takes in the {'answers' if own[1:] else 'answer'} {listing(own, 30)}."
        for name, own in cohort.merged.items()
    ]
    table, definite = cohort.table, cohort.own_counts[cohort.classes].sum(axis=1)
    if cohort.data.ordered:
        said.append(f"The grades are, from the lowest, {listing(cohort.classes, 30)}.")
    if tied := int((cohort.unlabelled.votes > 0).sum()):
        said.append(
            f"With tied votes, and so no label: {tied:,}. They count in the figures about readers."
        )
    if cohort.data.truth:
        known = counted(int((cohort.rows.truth != "").sum()), "image")
        said.append(
            f"Models are tested against '{cohort.data.truth}', which {known} have."
            f" {len(cohort.test):,} are test"
            f" images{f' in fold {cohort.fold}' * (cohort.folds > 1)}."
        )
    if not cohort.data.label and (count := int((2 * definite < table.votes).sum())):
        rest = "label rests" if count == 1 else "labels rest"
        said.append(f"{count:,} {rest} on a minority of the readers, because most abstained.")
    return [*cohort.steps, *said]


def augmentation(cohort: Cohort, settings: Settings | None) -> str:
    if settings is None or settings.network.frozen:
        return ""
    name = settings.for_images(cohort.augment).training.augment
    why = f", as the images are {'grey' if name == 'radiograph' else 'in colour'}"
    why = (
        f"{why}. Set `training.augment` for another" if settings.training.augment == "auto" else ""
    )
    return f"Augmentation: {name} ({AUGMENTATION[name]}){why}."


def in_short(cohort: Cohort, settings: Settings | None = None) -> str:
    """What a sweep starts with. `easyfirst check` has the rest."""
    left_out = (f"Left out, {why}: {len(names)}." for why, names in cohort.left_out.items())
    said = [" ".join([headline(cohort), *left_out]), *meaning(cohort), no_curriculum(cohort)]
    said.append(augmentation(cohort, settings))
    return "\n".join(filter(None, [*said, *_in_the_terminal(cohort)]))


def summarise(cohort: Cohort, settings: Settings | None = None) -> str:
    how = cohort.preparation
    window = f", window {how.window[0]:g} to {how.window[1]:g}" if how.window else ""
    window += ", each image with its own window" if how.own_windows == "all" else ""
    columns = "Slots" if cohort.data.slots else "Readers"
    colour = "grey" if how.channels == 1 or cohort.augment == "radiograph" else "colour"
    parts = [
        " ".join([headline(cohort), cohort.data.about]).strip(),
        f"Pixels: {how.size} x {how.size}, {colour}{window}." if cohort.pixel_file else "",
        augmentation(cohort, settings),
        "" if cohort.features is None else f"Features: {cohort.features.shape[1]:,} an image.",
        "" if cohort.votes is None else f"{columns}: {listing(list(cohort.votes), 20)}.",
        no_curriculum(cohort),
        f"{by_fold(cohort).to_string()}\n\nIn fold {cohort.fold}:" if cohort.folds > 1 else "",
        by_split(cohort, "label").to_string(),
        by_split(cohort, "site").to_string() if cohort.data.site else "",
        by_split(cohort, "level").to_string() if cohort.has_votes else "There are no votes.",
        *(
            f"Left out, {why}: {len(names)} ({listing(names)})."
            for why, names in cohort.left_out.items()
        ),
        *meaning(cohort),
        *([] if cohort.left_out else ["No row of the table was left out."]),
        *_in_the_terminal(cohort),
    ]
    return "\n\n".join(filter(None, parts))

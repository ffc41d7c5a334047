"""Builds the cohort from a study's files, finding every problem in one pass."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from easyfirst.data import decisions
from easyfirst.data.cohort import COLUMNS, Cohort, NoPixels, patients
from easyfirst.data.embeddings import Embeddings, Features, refuse_labels
from easyfirst.data.folds import make_folds
from easyfirst.data.images.decode import Preparation
from easyfirst.data.images.pixels import (
    FEW_GREY_LEVELS,
    Pixels,
    faint,
    fitted_to,
    pixel_digests,
    size_ranges,
)
from easyfirst.data.images.source import ImageSource
from easyfirst.data.in_memory import Items
from easyfirst.data.levels import assign_levels, extend_levels
from easyfirst.data.matching import load_pixels
from easyfirst.data.recipes import run_recipe
from easyfirst.data.splits import absent_classes, leaks, linked, make_split, units_of
from easyfirst.data.tables.folders import other_readings
from easyfirst.data.tables.label_studio import SERVED
from easyfirst.data.tables.labels import Labels, settle
from easyfirst.data.tables.names import ANYTHING
from easyfirst.data.tables.rows import TableRows
from easyfirst.data.tables.sheet import Sheet, table_files
from easyfirst.data.tables.text import each, place, plain_form
from easyfirst.data.unlabelled import Unlabelled
from easyfirst.errors import UserError, counted, listing, no_effect
from easyfirst.settings import Data, Settings
from easyfirst.settings.schema import IN_MEMORY, SPLIT_AND_FOLDS


@dataclass
class Inputs:
    """Those that are in memory. The rest are read from the files that the settings name."""

    sheet: Sheet | None = None
    images: Any = None
    features: Any = None


def load_cohorts(
    settings: Settings, even: bool = True, as_stored: bool = False, given: Inputs | None = None
) -> list[Cohort]:
    """One for each fold. They have the same rows, and differ in all that is learnt from data.

    Only `store.migrate` sets the two switches. Without `even`, rare subtypes may skew the split.
    `as_stored` reads the data as a stored folder's release did, and leaves nothing to decide.
    """
    data = run_recipe(settings.data) if settings.data.recipe else settings.data
    problems: list[str] = []
    source, embeddings = _open_sources(data, given := given or Inputs())
    keeps_split = settings.folds == 1 or "split" not in settings.data.model_fields_set
    data = data if keeps_split else data.model_copy(update={"split": None})  # a recipe's
    rows = TableRows(data, source or embeddings, problems, as_stored, keeps_split, given.sheet)
    for items in (source, embeddings):
        if isinstance(items, Items):
            items.find(rows.rows)
    rows.decisions += decisions.no_group(rows)
    is_open = data.table is None and not as_stored
    if is_open and (unclear := other_readings(rows.sheet.cells, data, rows.data, settings.folds)):
        raise UserError(*unclear, *problems)  # all else would follow from the wrong reading
    data, labels = rows.data, settle(rows)
    if embeddings:
        name = "`features`" if given.features else embeddings.root.name
        refuse_labels(embeddings.columns, rows.used_columns, name)
    if settings.folds > 1 and data.split:
        raise UserError(
            f"The recipe or the folders give a split, and {SPLIT_AND_FOLDS}. To make folds across"
            " that split, add `split: null` under `data`."
        )
    if not labels.table.label.any():
        raise UserError(*problems)
    teacher = settings.teacher
    rows.decisions += [
        *decisions.masks(data, labels.table.file, source),
        *decisions.tables_named_like_splits(data, settings.folds),
        *settings.network.decisions,
        *(f"`proxies.teacher`: {each}" for each in (teacher.decisions if teacher else [])),
    ]
    rows.steps += decisions.unused_split(rows, settings.folds)
    internal = put_external_last(labels, data, problems)
    table, size = labels.table, settings.model.size
    labelled = int((table.label != "").sum())
    pixels = load_pixels(table, rows, source, size) if source else None
    name_images(table)
    try:
        features = embeddings.load(table.image.tolist()) if embeddings else None
    except UserError as error:
        raise UserError(*problems, *error.problems) from None
    table["patient"] = table.group if as_stored else patients(table, data)
    if count := table.group.nunique() - table.patient.nunique():
        rows.steps.append(
            f"The names of {counted(count, 'group')} differ from another's only by leading zeros,"
            " punctuation or an invisible character. Each such pair counts as one patient."
        )
    if features:
        for _, answers in table.filter(["label", "truth"]).items():
            if (known := answers != "").any():
                own = features.array if known.all() else features.array[known]
                copies = decisions.label_copies(own, embeddings.columns, answers[known], data)
                rows.decisions += [each for each in copies if each not in rows.decisions]
    twins = _twins(table, pixels, features)
    conflicts = _conflicts(table[:labelled], twins[:labelled])
    if 2 * sum(map(len, conflicts)) > len(table):
        rows.decisions.append(
            f"Most images have a copy with another label, as {listing(conflicts[0], 3)} do. If each"
            " is a reader's vote, give the copies one name, and set `data.annotator` and"
            " `data.vote`."
        )
    splits = _split(table, twins, rows, settings.folds, even)
    apart = _splits_with_no_label(labels, twins, splits, rows)
    is_whole = pixels and len(pixels.shapes) == len(table)  # else some file was not found
    if pixels and is_whole and (splits[0] == "train").any():
        rows.decisions += decisions.faint_images(pixels, data, splits)
    if problems:
        raise UserError(*problems)

    if pixels and isinstance(data.window, tuple) and not any(pixels.ranges):
        labels.notes.append(no_effect("data.window", "every image is 8-bit"))
    if data.validation != Data.model_fields["validation"].default and "validation" in set(
        table.split
    ):
        labels.notes.append(no_effect("data.validation", "the table names validation images"))

    def inputs(split: pd.Series) -> dict[str, Any]:
        own = pixels
        if pixels and (how := fitted_to(pixels, split, bool(data.window))) != pixels.preparation:
            own = load_pixels(table, rows, source, size, how)
            if own is None:
                raise UserError(*problems)
        if own and (count := faint(own)) and split is splits[0]:
            labels.notes.append(
                f"{count} images are left with under {FEW_GREY_LEVELS} grey levels by the window"
                " that all share. Set `data.window` to [low, high], or to file for a window each."
            )
        trained_on: Any = features or own
        return {
            "pixels": own.array if own else NoPixels(),
            "pixel_file": own and own.file,
            "preparation": own.preparation if own else Preparation(size, None, 0, None),
            "features": features and features.array,
            "feature_file": features and features.file,
            "feature_names": embeddings and embeddings.columns,
            **pixel_digests(trained_on.hashes, trained_on.array.shape, internal, labelled, data),
        }

    def cohort(number: int, split: pd.Series) -> Cohort:
        every = _with_levels(labels, pd.concat([split, *apart[number - 1 :][:1]]), internal, data)
        return Cohort(
            data=data,
            table=every[:labelled],
            unlabelled=every[labelled:],
            labelled=labelled,
            classes=labels.classes,
            counts=labels.counts,
            votes=labels.votes,
            internal=internal,
            left_out=labels.left_out,
            notes=labels.notes,
            merged=labels.merged,
            steps=rows.steps,
            conflicts=conflicts,
            source_size=size_ranges(pixels.shapes[:internal]) if pixels else None,
            fold=number,
            folds=settings.folds,
            private=settings.private,
            **inputs(split),
        )

    cohorts = [cohort(number, split) for number, split in enumerate(splits, 1)]
    if data.truth and (lacking := [own.fold for own in cohorts if own.test.label.nunique() < 2]):
        where = f" of fold {lacking[0]}" * (settings.folds > 1)
        raise UserError(
            f"The test images{where} have under two classes in '{data.truth}', so they cannot be"
            " scored. Fill in more of it, or give a `data.split` that tests those that have one."
        )
    return cohorts


def name_images(table: pd.DataFrame) -> None:
    """A name that a template or a server made up gives way to the file's."""
    is_made_up = each(table.image, lambda name: ANYTHING in name or bool(re.match(SERVED, name)))
    table["image"] = table.image.mask(is_made_up.astype(bool), table.file.str.removeprefix("/"))
    table["group"] = table.group.where(table.group != "", table.image)


def _twins(table: pd.DataFrame, pixels: Pixels | None, features: Features | None) -> list[str]:
    """Equal for two images that have the same pixels or the same features."""
    hashes = [read.hashes for read in (pixels, features) if read] or [table.file.tolist()]
    return list(map(str, linked(*hashes)))


def _conflicts(table: pd.DataFrame, twins: list[str]) -> list[list[str]]:
    """Each set of identical images that has several labels."""
    rows = table.assign(twin=twins)
    rows = rows[rows.groupby("twin").label.transform("nunique") > 1]
    return sorted(rows.groupby("twin").image.agg(sorted))


def _open_sources(data: Data, given: Inputs) -> tuple[Any, Any]:
    if data.table == IN_MEMORY and given.sheet is None:
        raise UserError(
            "This study was made from a frame, and its data is in no file. Open it in Python, with"
            " `Study.from_frame`. `easyfirst compare`, `plan` and `pool` read its folder."
        )
    if not (data.images or data.features):
        raise UserError(
            "data: give `images` or `features` to train on, or a `recipe`. Only `easyfirst judge`"
            " needs none."
        )
    paths = [("images", data.images), ("features", data.features)]
    paths += [("join", join.table) for join in data.join]
    paths[:0] = [("table", path) for path in table_files(data)]
    absent = [
        f"`data.{key}`: there is no {path}."
        for key, path in paths
        if path and path != IN_MEMORY and not path.exists()
    ]
    if absent:
        raise UserError(" ".join([*absent, data.obtain]).strip())
    source, embeddings = given.images, given.features
    if data.images and not source:
        source = ImageSource(data.images)
    if data.features and not embeddings:
        encoding = data.encoding if data.features in table_files(data) else "utf-8-sig"
        embeddings = Embeddings(data.features, data.image, data.feature_columns, encoding)
    return source, embeddings


def put_external_last(labels: Labels, data: Data, problems: list[str]) -> int:
    """And after them the images with no label, so that the others have the row numbers, and so
    the keys, that they would have alone. Returns how many those are."""
    table, has_none = labels.table, labels.table.label == ""
    outside = pd.Series(False, table.index)
    if data.external:
        outside = table.site.map(plain_form).isin(set(map(plain_form, data.external)))
    if outside[~has_none].all():
        raise UserError(*problems, "`data.external` holds every site out. Leave one to train on.")
    if len(stray := table[(table.split == "external") & ~outside]):
        problems.append(f"{place(stray)} are marked external. List their site in `data.external`.")
    table["split"] = table.split.mask(outside, "external")
    labels.reorder(outside.astype(int).mask(has_none, 2).sort_values(kind="stable").index)
    return int((~outside & ~has_none).sum())


def _split(
    table: pd.DataFrame, twins: list[str], rows: TableRows, folds: int, even: bool
) -> list[pd.Series]:
    """Each fold's split. Under folds the table gains each image's fold, which is 0 if external."""
    data, problems, labelled = rows.data, rows.problems, table[table.label != ""]
    inside = labelled[labelled.split != "external"]
    units = units_of(inside, [twins[row] for row in inside.index])
    if folds == 1:
        splits = [make_split(inside, units, data, even)]
    else:
        try:
            fold_of, splits = make_folds(inside, units, data, folds)
        except UserError as error:
            raise UserError(*problems, *error.problems) from None
        table["fold"] = fold_of.reindex(table.index, fill_value=0)
    splits = [split.reindex(labelled.index, fill_value="external") for split in splits]
    first = labelled.assign(split=splits[0])
    problems += [*leaks(first, twins[: len(first)]), *absent_classes(first, data, rows.title)]
    return splits


def _splits_with_no_label(
    labels: Labels, twins: list[str], splits: list[pd.Series], rows: TableRows
) -> list[pd.Series]:
    """Each fold's, if there are such images. Under folds they too gain their fold."""
    table = labels.table
    if not (has_none := table.label == "").any():
        return []
    own = Unlabelled(table, twins, labels.counts.sum(axis=1) > 0, rows.data)
    if len(splits) == 1:
        return [own.split(splits[0], None, 1, rows.problems)]
    table.loc[has_none, "fold"] = fold = own.folds(table.fold[~has_none], len(splits))
    return [
        own.split(each, fold == k, k, rows.problems if k == 1 else [])
        for k, each in enumerate(splits, 1)
    ]


def _with_levels(labels: Labels, split: pd.Series, internal: int, data: Data) -> pd.DataFrame:
    table, counts = labels.table, labels.counts.to_numpy()
    target, cast = pd.Index(labels.classes).get_indexer(table.label), counts.sum(axis=1)
    most = counts[:, : len(labels.classes)].max(axis=1)  # for a tie
    agreeing = np.where(target < 0, most, counts[np.arange(len(table)), target])
    agreement = np.where(cast > 1, agreeing / cast.clip(1), np.nan)
    seen = (split != "test").to_numpy()[:internal]

    def levels(ease: np.ndarray, thresholds: list[float] | None = None) -> np.ndarray:
        return extend_levels(assign_levels(ease[:internal], seen, thresholds), ease)

    table = table.assign(
        split=split,
        target=target,
        votes=cast,
        agreement=agreement,
        level=levels(np.where(target < 0, np.nan, agreement), data.thresholds),
        direct_level=levels(-table.difficulty.to_numpy(float)),
    )
    others = labels.others.drop(
        columns=[n for n in labels.others if n in COLUMNS and getattr(data, n, None) == n]
    )
    others = others.rename(columns={name: f"{name}_in_table" for name in [*COLUMNS, "row"]})
    return table[[name for name in COLUMNS if name in table]].join(
        others.loc[:, ~others.columns.duplicated()]
    )

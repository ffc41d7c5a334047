"""With no table, the images' folders are one. The first is the class, or a split and then that."""

import re
from pathlib import PurePosixPath

import pandas as pd

from easyfirst.data.tables.healthy import health
from easyfirst.data.tables.names import EXTENSIONS, Names
from easyfirst.data.tables.sheet import Sheet, columns_in
from easyfirst.data.tables.text import SPLITS, each, line_for, natural, plain_form, split_word
from easyfirst.errors import UserError, listing
from easyfirst.files import digest
from easyfirst.settings import Data

NO_CLASS = re.compile(
    r"(?i)(patient|pat|p|case|subject|sub|slide|study|reader|rater|annotator|observer|doctor"
    r"|site|hospital|cent(er|re)|scanner|batch|fold|part|tcga)([-_. ].*|\d.*)|dr[-_. ]+[a-z].*"
    r"|(.*[-_ ])?(part|batch|fold|images)[-_ ]?\d+|[1-9]\d{3}.*|\d+x"
)
UNSORTED = re.compile(r"(?i)test(ing)?|val(id|idation)?|pred(ict|ictions?)?|all([-_ ]?images)?")
A_CLASS = re.compile(r"(?i)\d|(class|grade|label|stage|type|level|score|isup|gleason|bi-?rads).*")
MANY, FEW_IMAGES = 8, 10  # so many numbered folders, with under so many images each, are ids


def from_folders(data: Data, source: Names, keeps_split: bool) -> tuple[Data, Sheet]:
    """Its `image` is each file's path. Readers' copies of one image go by the rest of theirs."""
    files = [name for name in source.files if name.lower().endswith(EXTENSIONS)] or [
        name for name in source.files if not re.search(r"(?i)DICOMDIR$|\.[a-z]{2,4}$", name)
    ]
    folders = pd.DataFrame([dict(enumerate(PurePosixPath(name).parts[:-1])) for name in files])
    while folders.shape[1] and folders.iloc[:, 0].nunique(dropna=False) == 1:
        folders = folders.iloc[:, 1:]
    has_other_labels = any([data.label, data.votes, data.vote, data.counts])
    if not folders.shape[1] and not (has_other_labels and (data.join or data.extract)):
        raise UserError(
            "With no `data.table`, the images' folders are the labels, and these are all in one."
            " Put each class in a folder of its own, or name a table."
        )
    cells = (
        folders.astype(object)
        .fillna("")
        .set_axis([f"folder_{k + 1}" for k in range(folders.shape[1])], axis=1)
    )
    has_split = cells.shape[1] > 1 and set(each(cells.folder_1, plain_form)) - {""} <= set(SPLITS)
    usual = {
        "label": f"folder_{1 + has_split}",
        "split": "folder_1" if has_split and keeps_split else None,
    }
    usual["label"] = None if has_other_labels else usual["label"]
    keys = {key: getattr(data, key) or name for key, name in usual.items()} | {"image": "image"}
    places = pd.DataFrame({"source": "the folders", "row": cells.index + 1})
    return data.model_copy(update=keys), Sheet(
        cells.assign(image=pd.Series(files, dtype=object)), places
    )


def one_copy_each(data: Data, sheet: Sheet, source: Names) -> tuple[Sheet, dict[str, list[str]]]:
    """Where each reader sorted a copy of the images: a name for each image, and its first file."""
    cells, answers = sheet.cells, [*columns_in(data.annotator), *columns_in(data.vote)]
    others = cells.filter(regex=r"^folder_\d+$").drop(columns=answers, errors="ignore")
    parts = others.assign(name=cells.image.str.rpartition("/")[2])
    names = parts.agg(lambda row: "/".join(filter(None, row)), axis=1)
    copies = cells.image.groupby(names).agg(sorted)
    read = getattr(source, "read", lambda _: b"")  # embeddings have no files to compare
    for name, files in copies.items():
        if len(files) > 1 and len({digest(read(file)) for file in files}) > 1:
            raise UserError(
                f"The readers' files of '{name}' differ ({listing(files, 3)}), so they may be other"
                " images. Give each image one name, and each reader the same file."
            )
    return Sheet(cells.assign(image=names), sheet.places), {n: own[:1] for n, own in copies.items()}


def _names(cells: pd.Series) -> list[str]:
    return sorted(set(cells) - {""}, key=natural)


def _are_ids(cells: pd.Series) -> bool:
    """Whether folders are named as patients, readers or sites are, and not as classes."""
    names = _names(cells)
    if all(map(NO_CLASS.fullmatch, names)) and not (len(names) < 4 and any(map(health, names))):
        return True
    is_numbered = all(re.search(r"\d", name) for name in names)
    is_many = len(names) >= MANY and cells.value_counts().median() < FEW_IMAGES
    return is_numbered and is_many and not all(map(A_CLASS.fullmatch, names))


def _rival(levels: pd.DataFrame, label: str) -> str | None:
    """A deeper level that could as well be the classes: its names recur in each of `label`'s."""
    is_plain = any(map(health, _names(levels[label])))
    for at, (name, cells) in enumerate(levels.loc[:, label:].iloc[:, 1:].items()):
        homes = levels[label].groupby(cells).nunique().drop("", errors="ignore")
        shared = homes.index[homes > 1].tolist()
        if len(shared) > 1 and not any(map(split_word, shared)) and not _are_ids(cells):
            is_many = len(shared) >= MANY and len(shared) > levels[label].nunique()
            if any(map(health, shared)) or not (is_plain or at or is_many):
                return str(name)
        if not (is_plain or at) and _are_words(cells, levels[label]):
            return str(name)
    return None


def _are_words(cells: pd.Series, parents: pd.Series) -> bool:
    """Whether each parent holds several folders that are named as classes are."""
    names = _names(cells)
    has_several = cells[cells != ""].groupby(parents).nunique().reindex(parents.unique()) > 1
    return has_several.all() and not any(split_word(n) or re.search(r"\d", n) for n in names)


def _about_unsorted(levels: pd.DataFrame, data: Data, is_chosen: bool) -> tuple[str, list[str]]:
    """Why a folder whose images were never sorted leaves the reading open, and the ways on."""
    if data.split in levels and data.label in levels:
        splits = levels[str(data.split)]
        is_test = each(splits, plain_form).map(SPLITS) == "test"
        found = set(each(levels[data.label][is_test], plain_form))
        if is_test.any() and found <= {"", "unknown", *map(plain_form, data.missing)}:
            names = _names(splits[is_test])
            return f"{listing(names)} holds no classes", [
                f"to leave it out, {line_for('ignore', names, data)}"
            ]
    if not is_chosen and (odd := list(filter(UNSORTED.fullmatch, _names(levels[data.label])))):
        return f"{listing(odd)} stands beside the classes", [
            f"to leave it out, {line_for('ignore', odd, data)}",
            f"if it is a class, `label: {data.label}`",
        ]
    return "", []


def _about_splits(levels: pd.DataFrame, data: Data, is_decided: bool) -> tuple[str, list[str]]:
    """Why folders that are named like splits leave the reading open, and the keys for each."""
    if data.split:
        return "", []
    for level, cells in levels.items():
        words = {name: split_word(name) for name in _names(cells)}
        if len({SPLITS[word] for word in words.values() if word}) < 2:
            continue
        if level != data.label and is_decided:
            continue
        if not (rest := [name for name in levels if name != level]) and level == data.label:
            return "its folders are splits, with no classes in them", ["name a `table` of labels"]
        label = rest[0] if level == data.label else data.label
        keys = f"`label: {label}`" if label else "the labels as they are"
        plain = {SPLITS[word] for name, word in words.items() if plain_form(name) == word}
        cause, keep = f"{level} is named like splits", f"`split: {level}`"
        if (odd := [name for name in words if plain_form(name) not in SPLITS]) and len(plain) > 1:
            cause, keep = f"{listing(odd)} stands beside the splits", line_for("ignore", odd, data)
        elif odd:
            found = "|".join(sorted(filter(None, {*words.values()})))
            keep = f"`extract: {{{level}: '(?i)(?P<part>{found})'}}` and `split: part`"
            if others := [name for name in odd if not words[name]]:
                keep += f" and {line_for('ignore', others, data)}"
        return cause, [
            f"to keep that split, {keep}, with {keys}",
            f"to make a new one across them, `test: 0.3`, with {keys}",
        ]
    return "", []


def other_readings(cells: pd.DataFrame, given: Data, data: Data, folds: int) -> list[str]:
    """What to decide, if the folders allow another reading. `data` has the usual one filled in."""
    levels, label = cells.filter(regex=r"^folder_\d+$"), str(data.label)
    is_chosen = bool(given.label) or label not in levels
    # Classes that were chosen may be called train and test.
    others = levels.drop(columns=[label] if is_chosen else [], errors="ignore")
    cause, ways = _about_splits(others, data, folds > 1 or "test" in given.model_fields_set)
    if not cause:
        cause, ways = _about_unsorted(levels, data, is_chosen)
    if not cause and not is_chosen:
        keys = [data.group, data.site, data.reference, data.difficulty]
        used = {name for key in keys for name in columns_in(key)} - {label}
        free = levels.drop(columns=list(used), errors="ignore")
        deeper = _rival(free, label)
        if label in keys or _are_ids(levels[label]):
            cause = f"{label} seems to name patients, readers or sites"
            deeper = deeper or next(iter(free.loc[:, label:].columns[1:]), None)
        elif deeper:
            cause = f"{deeper} could as well be the classes"
        ways = [f"if {label} is the class, `label: {label}`"]
        if deeper:
            ways[:0] = [
                f"if {deeper} is the class, `label: {deeper}`, with `group: {label}` for patients"
                f" or `site: {label}` for hospitals",
                f"if each reader sorted the same images, `annotator: {label}` and `vote: {deeper}`",
            ]
        else:
            ways[:0] = ["if no folder is the class, name a `table` of labels"]
    if not cause:
        return []
    found = [
        f"{name}: {listing(_names(own))}" for name, own in cells.filter(like="folder_").items()
    ]
    lines = [f"The folders can be read in more than one way, as {cause}. They are:", *found]
    return ["\n    ".join([*lines, "Say which under `data`:", *(f"* {way}" for way in ways)])]

"""Settles the classes and each image's label from its votes."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from easyfirst.data.tables import grades, shapes
from easyfirst.data.tables.answers import (
    IF_A_CLASS,
    against,
    joined,
    kinds_of,
    may_be_normal,
    misspelt,
)
from easyfirst.data.tables.healthy import health
from easyfirst.data.tables.rows import (
    IF_BLANK,
    LIKELY_BLANKS,
    LIKELY_UNSURE,
    TableRows,
    blank_or_unsure,
)
from easyfirst.data.tables.sheet import columns_in
from easyfirst.data.tables.text import (
    each,
    line_for,
    messages_for,
    natural,
    number,
    place,
    plain_form,
    usual_spellings,
)
from easyfirst.data.tables.truth import read_truth, swapped
from easyfirst.data.tables.votes import Ballots
from easyfirst.errors import UserError, listing, quoted, suggest

MAX_CLASSES = 1000
TIED = "tied votes and no reference label"
NO_ANSWER = "no label and no vote for a class"
UNDECIDED = "no one subtype"  # the readers agree that it is abnormal, and are split on how


@dataclass
class Labels:
    table: pd.DataFrame  # a row an image, in order of name. One with no label has a tie or a truth
    others: pd.DataFrame  # the table's other columns
    classes: list[str]
    counts: pd.DataFrame  # images by answers, classes first
    votes: pd.DataFrame | None  # images by readers, where the table says who voted
    left_out: dict[str, list[str]]
    notes: list[str]
    merged: dict[str, list[str]]  # the answers that were merged into each class

    def reorder(self, rows: pd.Index) -> None:
        for name in ("table", "others", "counts", "votes"):
            if (frame := getattr(self, name)) is not None:
                setattr(self, name, frame.loc[rows].reset_index(drop=True))


def _majority(tally: pd.DataFrame, column: str) -> pd.Series:
    """For each file that has any, the value with the most votes; blank for a tie."""
    sums = tally.groupby(["file", column], sort=False)["count"].sum().reset_index()
    top = sums[sums["count"] == sums.groupby("file")["count"].transform("max")]
    top = top.assign(**{column: top[column].mask(top.file.duplicated(keep=False), "")})
    return top.drop_duplicates("file").set_index("file")[column].astype(object)


class _Classes:
    """Which answers can be labels, and which of them `data.normal` merges."""

    def __init__(self, rows: TableRows, ballots: Ballots) -> None:
        self._rows, data = rows, rows.data
        self.spelling, self.merged = dict(ballots.spelling), dict[str, str]()
        if not (data.classes or data.normal or isinstance(data.ordered, list) or rows.as_stored):
            answers = pd.concat([ballots.votes, ballots.labels])
            if found := shapes.scores(answers, {*map(plain_form, data.abstain), *LIKELY_BLANKS}):
                raise UserError(*rows.problems, *found)  # all else would follow from it
        if len(self.spelling) > MAX_CLASSES:
            raise UserError(f"{rows.title} is over the limit of {MAX_CLASSES:,} different answers.")
        self.allowed = set(self.spelling) - set(map(plain_form, data.abstain))
        if data.classes:
            self.allowed = set(self._known("classes", data.classes, set(self.spelling)))
        self.grades: list[str] = []
        if data.ordered:
            self.grades = grades.in_order(self.allowed, self.spelling, data)
            listed = data.ordered if isinstance(data.ordered, list) else []
            self.spelling = {plain_form(name): name for name in listed} | self.spelling
        voted = set(ballots.votes.answer.unique()) | {
            *([] if ballots.counts is None else ballots.counts)
        }
        rows.decisions += grades.undecided_order(voted & self.allowed, data)
        normal = [data.normal] if isinstance(data.normal, str) else data.normal or []
        self.normal = self._known("normal", normal, self.allowed)
        others = sorted(self.allowed - set(self.normal))
        unlisted = [] if data.classes else [self.spelling[name] for name in others]
        kinds = {text for name in normal for text in kinds_of(name, unlisted)}
        if doubtful := sorted(kinds | set(filter(may_be_normal, unlisted if normal else []))):
            line = json.dumps([*normal, *doubtful], ensure_ascii=False)
            rows.decisions.append(
                f"{quoted(doubtful)} would count as abnormal, in spite of the name. For kinds of"
                f" normal, write `normal: {line}`. Respell any other with `data.rename`."
            )
        if self.normal and others and len(self.allowed) > 2:
            name = data.positive or ("abnormal" if others[1:] else self.spelling[others[0]])
            if plain_form(name) in self.normal:
                raise UserError(f"`data.positive`: '{name}' is also in `data.normal`.")
            given = ballots.labels.answer if data.label else others
            if plain_form(name) in set(given) and others[1:]:
                rest = [self.spelling[each] for each in others if each != plain_form(name)]
                rows.notes.append(
                    f"The positive class '{name}' also takes in {listing(rest)}, as all that is not"
                    f" normal does. To ask about that finding alone, set `data.finding: {name}` in"
                    " place of `normal` and `positive`."
                )
            self.spelling[plain_form(name)] = name
            self.merged = dict.fromkeys(others, plain_form(name)) | dict.fromkeys(
                self.normal, self.normal[0]
            )

    def _known(self, key: str, names: list[str], among: set[str]) -> list[str]:
        known = [self.spelling[answer] for answer in sorted(among, key=natural)]
        for name in (name for name in names if plain_form(name) not in among):
            hint = suggest(name, known)
            self._rows.problems.append(
                f"`data.{key}`: '{name}' is not among {listing(known)}.{hint}"
            )
        return [plain_form(name) for name in names if plain_form(name) in among]

    def in_order(self, labels: set[str]) -> list[str]:
        """The normal class first, and of two the positive one last."""
        if self.grades:
            return self.grades
        classes, positive = sorted(labels, key=natural), self._rows.data.positive
        if finding := self._rows.data.finding:
            return sorted(classes, key=lambda name: name == plain_form(finding))
        if positive and not self.merged and len(classes) > 1:
            last = self._known("positive", [positive], labels)
            return sorted(classes, key=lambda name: len(classes) == 2 and name in last)
        ranks = [health(self.spelling[name]) for name in classes]
        if len(ranks) == 2 and ranks[1] > ranks[0] and not (self.normal or self._rows.as_stored):
            return classes[::-1]
        return sorted(classes, key=lambda name: name not in self.normal)


def _stays_with_no_label(
    rows: TableRows, images: pd.DataFrame, why: pd.Series, truth: pd.Series
) -> pd.Series:
    """A truth can be tested on. A tie counts for the readers, if it has a file and a group."""
    is_usable = ~images.index.str.startswith("/") & (not rows.as_stored)
    is_usable &= images.group.notna() if rows.data.group else True
    return ((why == TIED) & is_usable) | (why.isin([TIED, NO_ANSWER]) & truth.notna())


def settle(rows: TableRows) -> Labels:
    ballots, images = Ballots(rows), rows.by_image()
    classes = _Classes(rows, ballots)
    merged, spelling = classes.merged, classes.spelling
    # Classes are merged before the vote: three kinds of abnormal outvote two normals.
    given = (
        ballots.settled(ballots.labels, merged).drop_duplicates(["file", "answer"]).assign(count=1)
    )
    if ballots.counts is None:
        findings = ballots.settled(ballots.votes, merged).assign(count=1)
        findings = findings.drop_duplicates(["file", "reader", "answer"])
        cast = findings.drop_duplicates(["file", "reader"])
    else:
        findings = ballots.counted()
        cast = findings = findings.assign(side=each(findings.answer, lambda a: merged.get(a, a)))

    definite = cast[cast.answer.isin(classes.allowed)]
    voted = (
        grades.medians(definite, classes.grades) if classes.grades else _majority(definite, "side")
    )
    label = _majority(given, "side").reindex(images.index).fillna(voted.reindex(images.index))
    reasons = {
        NO_ANSWER: label.isna(),
        TIED: label == "",
        "a label that is not a class": images.index.isin(
            set(given.file[~given.answer.isin(classes.allowed)])
        ),
    }
    why = pd.Series(np.select(list(reasons.values()), list(reasons), ""), images.index)
    order = classes.in_order(set(label[why == ""]))
    truth = read_truth(rows, order, merged).reindex(images.index)
    rows.decisions += swapped(truth, label, rows.data.truth)
    stays = _stays_with_no_label(rows, images, why, truth)
    label, why = label.mask(stays, ""), why.mask(stays, "")
    left_out = {
        str(reason): list(own) for reason, own in images.image.groupby(why, sort=False) if reason
    }
    left_out |= {why: names for why, names in rows.left_out.items() if names}
    kept, label = images[why == ""], label[why == ""]

    subtype = label
    if merged:
        evidence = pd.concat([given, findings[~findings.file.isin(set(given.file))]])
        evidence = evidence[evidence.side == evidence.file.map(label)]
        subtype = (
            _majority(evidence, "answer")
            .reindex(label.index)
            .mask(label.isin([classes.normal[0], ""]), label)
        )
    _review(rows, ballots, classes, order, findings)

    names = [spelling[answer] for answer in order]
    cast = cast[cast.file.isin(set(kept.index))].assign(
        name=lambda own: each(own.side, spelling.get)
    )
    counts = cast.groupby(["file", "name"])["count"].sum().unstack(fill_value=0)
    columns = [*names, *sorted(set(counts) - set(names), key=natural)]
    counts = counts.reindex(index=kept.index, columns=columns, fill_value=0).astype(int)
    votes = None
    if ballots.counts is None and len(cast):
        votes = cast.pivot(index="file", columns="reader", values="name").reindex(kept.index)
        votes = votes[sorted(votes, key=natural)].rename(columns=ballots.readers).astype(object)
    table = pd.DataFrame(
        {
            **{name: kept[name].tolist() for name in ("image", "source", "row")},
            "file": kept.index.tolist(),
            "label": [spelling[answer] if answer else "" for answer in label],
            "subtype": [spelling.get(answer, UNDECIDED) for answer in subtype],
            **_facts(rows, kept, subtype),
        }
    )
    if rows.data.truth:
        table["truth"] = [spelling.get(answer, "") for answer in truth[kept.index]]
    taken = [
        *ballots.columns,
        *columns_in(rows.data.truth),
        *filter(None, (rows.data.counts or {}).values()),
    ]

    def numbered(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.reset_index(drop=True).rename_axis(columns=None)

    others = numbered(rows.other_columns(kept.index, taken))
    votes = None if votes is None else numbered(votes)
    within = {
        spelling[side]: [ballots.spelling[answer] for answer in merged if merged[answer] == side]
        for side in dict.fromkeys(merged.values())
    }
    if finding := rows.data.finding:
        seen = ballots.answers.seen.values()
        rest = [text for text in seen if ballots.answers.sided(text) == against(finding) != text]
        within = {against(finding): sorted(rest, key=natural)} if rest else {}
    within = {name: own for name, own in within.items() if own != [name]}
    return Labels(table, others, names, numbered(counts), votes, left_out, rows.notes, within)


def _review(
    rows: TableRows,
    ballots: Ballots,
    classes: _Classes,
    order: list[str],
    cast: pd.DataFrame,
) -> None:
    data, title, problems, spelling = rows.data, rows.title, rows.problems, classes.spelling
    if len(order) < 2:
        found = listing([spelling[name] for name in order]) or "none"
        problems.append(f"{title}: a study needs two classes or more, and the labels give {found}.")
    unvoted = [spelling[name] for name in order if name not in set(cast.side.unique())]
    if len(cast) and len(unvoted) == len(order) > 0:
        problems.append(
            f"{title}: no vote equals any label ({listing(unvoted)}), so there is no agreement."
            " Spell the labels as the votes are spelt."
        )
    declared = {*map(plain_form, [*(data.classes or []), *data.abstain]), *classes.normal}
    declared |= set(order) if isinstance(data.ordered, list) else set()
    declared |= {plain_form(name) for name in (data.positive, data.finding) if name}
    totals, labels = cast.groupby("answer")["count"].sum(), set(ballots.labels.answer.unique())
    every = totals.add(ballots.labels.answer.value_counts(), fill_value=0)
    is_rare = (every < every.max() / 4) | ~every.index.isin([*order, *classes.merged])
    is_rare &= ~every.index.isin(declared)
    # Several findings in one cell are rightly abnormal, unless one of them is normal.
    unclear = [
        name
        for name in every.index.difference(list(declared))
        if name not in classes.merged or any(normal in name for normal in classes.normal)
    ]
    rows.decisions += joined(unclear, spelling, data)
    rows.decisions += misspelt(
        rows.data, every.index[is_rare], every.index[~is_rare], spelling, classes.merged
    )
    others, answers = [], sorted({*order, *totals.index, *labels & classes.allowed}, key=natural)
    dropped = {"unsure"} if data.abstain else set()  # a list of one's own replaces the default
    doubtful = (LIKELY_BLANKS | dropped | (LIKELY_UNSURE & set(classes.merged))) - declared
    if words := [spelling[answer] for answer in answers if answer in doubtful]:
        own = pd.concat([ballots.votes, ballots.labels]).query("answer in @doubtful")
        rows.decisions.append(
            f"{place(own[:1]) if len(own) else title}: {quoted(words)}."
            f" {blank_or_unsure(words, data)} {IF_A_CLASS}"
        )
    for answer in answers:
        spelt = spelling[answer]
        if answer not in {*doubtful, *order, *classes.merged}:
            others += [] if answer in declared else [spelt]
            (rows.steps if answer in declared else rows.notes).append(
                f"'{spelt}' gets {totals[answer]} of the votes but is never a label, so it is not a"
                " class. Its votes count as cast, against agreement."
            )
    if len(cast) and 0 < len(unvoted) < len(order) and not classes.grades:
        said = f"No reader votes for {listing(unvoted)}"
        if others:
            rows.decisions.append(
                f"{said}, and '{others[0]}' is never a label. If they are one class, add `rename:"
                f" {{{others[0]}: {unvoted[0]}}}` under `data`. If not, add"
                f" {line_for('abstain', others[:1], data)}."
            )
        rows.notes.append(f"{said}, so those images have no agreement with their label.")


def _facts(rows: TableRows, kept: pd.DataFrame, subtype: pd.Series) -> dict[str, list]:
    def texts(key: str) -> list[str]:
        return kept[key].fillna("").tolist() if key in kept else [""] * len(kept)

    def usual(key: str) -> list[str]:
        # Two spellings of one patient would let that patient into two splits.
        spelling = usual_spellings(texts(key))
        return [spelling.get(plain_form(text), "") for text in texts(key)]

    facts: dict[str, list] = {"group": usual("group"), "split": texts("split")}
    if rows.data.group:
        is_blank = [plain_form(name) in {"", "none", *LIKELY_BLANKS} for name in facts["group"]]
        rows.decisions += messages_for(
            kept.assign(group=facts["group"]).loc[is_blank],
            lambda row: (
                f"the group of '{row.image}' is {repr(row.group) if row.group else 'blank'}"
            ),
            "A patient who is not named could lie in two splits. Fill in `data.group`'s column,"
            " with a new name where the patient has no other image, or delete the row",
            "Did a join find no partner, or does some table lack that column?",
        )
    facts["difficulty"] = _difficulty(rows, kept, subtype)
    facts["reference"] = _reference(rows, kept.assign(reference=texts("reference")))
    if rows.data.site:
        facts["site"] = _sites(rows, kept.assign(site=usual("site")))
    return facts


def _sites(rows: TableRows, kept: pd.DataFrame) -> list[str]:
    names, external = sorted(set(kept.site) - {""}, key=natural), rows.data.external
    for name in (name for name in external if plain_form(name) not in map(plain_form, names)):
        hint = suggest(name, names)
        rows.problems.append(f"`data.external`: '{name}' is not among {listing(names)}.{hint}")
    if external and len(blank := kept[kept.site == ""]):
        rows.problems.append(
            f"{place(blank)}: the site is blank, so these could be external images. Fill it in."
        )
    unclear = LIKELY_BLANKS - set(map(plain_form, external))
    if external and len(unknown := kept[each(kept.site, plain_form).isin(unclear)]):
        rows.decisions.append(
            f"{place(unknown)}: the site is '{unknown.site.iloc[0]}', so these could be external"
            " images. Fill it in."
        )
    return kept.site.replace("", "unknown").tolist()


def _difficulty(rows: TableRows, kept: pd.DataFrame, subtype: pd.Series) -> list[float]:
    if not isinstance(by_class := rows.data.difficulty, dict):
        return kept.reindex(columns=["difficulty"]).difficulty.astype(float).tolist()
    scores = {plain_form(name): score for name, score in by_class.items()}
    if absent := sorted(set(subtype) - {"", *scores}):
        rows.problems.append(
            f"`data.difficulty` has no score for {listing(absent)}. Give every class one."
        )
    return [scores.get(name, np.nan) for name in subtype]


def _reference(rows: TableRows, kept: pd.DataFrame) -> list[object]:
    """The no-learning reference: all numbers, or all categories."""
    texts, numbers = kept.reference, each(kept.reference, number)
    if numbers.isna().all() and not any(text[:1].isdigit() for text in texts):
        return [text or None for text in texts]
    rows.problems += messages_for(
        kept[(texts != "") & numbers.isna()],
        lambda row: f"'{row.reference}' in '{rows.data.reference}' is not a plain number",
        f"Correct it. {IF_BLANK}",
        "Do the cells hold their unit?",
    )
    return numbers.tolist()

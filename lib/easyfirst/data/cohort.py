"""The cohort: every image's pixels, label, agreement, level and split."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from easyfirst.data.images.decode import Preparation
from easyfirst.data.levels import level_names
from easyfirst.data.tables.labels import UNDECIDED
from easyfirst.data.tables.text import each, natural, patient_form, plain_form
from easyfirst.errors import DoesNotApplyError, UserError, listing
from easyfirst.files import digest
from easyfirst.settings import Data, Network

COLUMNS = ["image", "label", "votes", "agreement", "level", "group", "split", "target", "subtype"]
COLUMNS += ["difficulty", "direct_level", "reference", "site", "fold", "truth"]
INTERNAL = ("train", "validation", "test")
LEAST_COLOUR = 8  # JPEG's rounding leaves a grey pixel's channels closer than this
MOST_MARKINGS = 0.05  # the share of a grey image that coloured arrows and text may take
NO_PIXELS = "This needs pixels, and the study has only `data.features`. Add `data.images`."


class NoPixels:
    """Stands in for them, so that a notebook that needs them says so."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DoesNotApplyError(NO_PIXELS)

    __getitem__ = __len__ = __array__ = __truediv__ = mean = astype = reshape = _refuse
    shape = property(_refuse)


def patients(table: pd.DataFrame, data: Data) -> pd.Series:
    """Equal for groups that may be one patient, such as 0007 and 7."""
    return each(table.group, patient_form) if data.group else table.group


@dataclass(eq=False, repr=False)
class Cohort:
    """Row i of `table`, `counts`, `votes` and `pixels` is one image.

    External images come last in `table`. The rest go on with the images that are `unlabelled`.
    """

    data: Data
    table: pd.DataFrame
    unlabelled: pd.DataFrame  # those with tied votes, or with only a truth
    labelled: int  # how many images come before them
    classes: list[str]  # of two, the second is the positive one
    counts: pd.DataFrame  # votes for each answer; the classes come first
    votes: pd.DataFrame | None  # each reader's answer, where readers are known
    pixels: np.ndarray
    pixel_file: Path | None
    internal: int  # how many of the images are not external
    pixel_digest: str  # of the `features`, where the study has them
    preparation: Preparation
    left_out: dict[str, list[str]]
    notes: list[str]
    task: str = "label"
    external_digest: str = ""
    unlabelled_digest: str = ""
    fold: int = 1
    folds: int = 1
    features: np.ndarray | None = None  # (images, features), from `data.features`
    feature_file: Path | None = None
    feature_names: list[str] | None = None  # where they came from a table with a header
    merged: dict[str, list[str]] = field(default_factory=dict)  # the answers in each merged class
    steps: list[str] = field(default_factory=list)  # what was done to the table's meaning
    source_size: list[list[int]] | None = None  # the files' least and greatest height, and width
    condition: dict[str, Any] = field(default_factory=dict)  # what `conditions.under` was given
    conflicts: list[list[str]] = field(default_factory=list)  # identical images, labelled apart
    private: bool = False

    def __repr__(self) -> str:
        return f"Cohort({len(self.table)} images, {len(self.classes)} classes)"

    def part(self, split: str) -> pd.DataFrame:
        return self.table[self.table.split == split]

    @property
    def train(self) -> pd.DataFrame:
        return self.part("train")

    @property
    def validation(self) -> pd.DataFrame:
        return self.part("validation")

    @property
    def test(self) -> pd.DataFrame:
        return self._scored("test")

    @property
    def external(self) -> pd.DataFrame:
        return self._scored("external")

    def _scored(self, split: str) -> pd.DataFrame:
        """Under a truth, the rows that have one, with that as their label."""
        if not self.data.truth:
            return self.part(split)
        rows = self.rows
        rows = rows[(rows.split == split) & (rows.truth != "")]
        return rows.assign(label=rows.truth, target=pd.Index(self.classes).get_indexer(rows.truth))

    @property
    def rows(self) -> pd.DataFrame:
        """`table`, and then the images with no label."""
        return pd.concat([self.table, self.unlabelled]) if len(self.unlabelled) else self.table

    @property
    def undecided(self) -> pd.DataFrame:
        """The training groups' images that have votes and no label."""
        return self.unlabelled[self.unlabelled.split == "train"]

    @property
    def unscored(self) -> pd.DataFrame:
        """The test and external rows that have votes, and nothing to be scored against."""
        rows = self.rows if self.data.truth else self.unlabelled
        has_none = rows.truth == "" if self.data.truth else True
        return rows[rows.split.isin(["test", "external"]) & (rows.votes > 0) & has_none]

    @property
    def read(self) -> pd.DataFrame:
        """`inside`, with the tied images. Figures about the readers are of these."""
        tied = self.unlabelled[(self.unlabelled.split != "external") & (self.unlabelled.votes > 0)]
        return pd.concat([self.inside, tied]) if len(tied) else self.inside

    @property
    def rated(self) -> pd.DataFrame:
        """Those of `read` that are in some fold's test split."""
        rows = self.read
        return rows[rows.split.isin(["test"] if self.folds == 1 else INTERNAL)]

    @property
    def later_digest(self) -> str:
        """Of all the images that are not internal ones with a label."""
        return self.external_digest + self.unlabelled_digest

    @property
    def inside(self) -> pd.DataFrame:
        """All but the external rows, whose readers are other people."""
        return self.table[self.table.split != "external"]

    @property
    def tested(self) -> pd.DataFrame:
        """The rows that any fold tests on. With one split, that is `test`."""
        return self.test if self.folds == 1 else self.table[self.table.split.isin(INTERNAL)]

    @property
    def own_table(self) -> pd.DataFrame:
        """`table` without the user's other columns, which no key covers."""
        return self.table[self.table.columns.intersection(COLUMNS)]

    @property
    def own_counts(self) -> pd.DataFrame:
        """`counts` for `table` alone."""
        counts = self.counts[: self.labelled]
        return counts.loc[:, counts.any() | counts.columns.isin(self.classes)]

    @property
    def shown_votes(self) -> pd.DataFrame | None:
        """`votes`, as a table or figure may show them: a private study numbers its readers."""
        if self.votes is None or not self.private:
            return self.votes
        return self.votes.set_axis([f"Reader {k + 1}" for k in range(self.votes.shape[1])], axis=1)

    @property
    def stored(self) -> int:
        """How many images were read, whichever of them `table` still holds."""
        return len(self.pixels if self.features is None else self.features)

    @property
    def salt(self) -> list[int]:
        """Joins the seed under folds: the interval needs each fold's luck to be its own."""
        return [self.fold] if self.folds > 1 else []

    @property
    def levels(self) -> list[int]:
        """The levels that have training images, easiest first."""
        return sorted(map(int, self.train.level.unique()))

    @property
    def level_names(self) -> dict[int, str]:
        return level_names(int(self.table.level.max()))

    @property
    def has_groups(self) -> bool:
        """Whether some group has several images, or a recipe vouches that none could."""
        return bool(self.data.group and (self.data.recipe or self.patients.duplicated().any()))

    @property
    def patients(self) -> pd.Series:
        return patients(self.table, self.data)

    @property
    def group_numbers(self) -> pd.Series:
        """For all its `rows`. They name no one."""
        rows = self.rows.sort_index()
        return pd.Series(pd.factorize(patients(rows, self.data))[0], rows.index)

    @property
    def has_votes(self) -> bool:
        return bool(self.table.agreement.notna().any() or self.unlabelled.agreement.notna().any())

    @property
    def has_difficulty(self) -> bool:
        return bool(self.train.difficulty.nunique() > 1)

    @property
    def digest(self) -> str:
        """All of the data that training can see. The test labels are not part of it."""
        table = self.table[self.table.index < self.internal]
        seen = table.target.where(table.split != "test", -1).tolist()
        parts = [self.pixel_digest, table.split.tolist(), seen, len(self.classes)]
        is_whole = table.index.equals(pd.RangeIndex(self.internal))
        parts += [] if is_whole else [table.index.tolist()]
        later = self.table[self.table.index >= self.labelled]  # which a condition has labelled
        if len(later) or not self.test.index.equals(self.part("test").index):
            parts += [
                later[["split", "target"]].to_csv(),
                self.test.index.tolist(),
                self.unlabelled_digest,
            ]
        return digest(*parts)

    def contents(self) -> dict[str, str]:
        """Hashes of all that was read, each under the words for what it covers."""
        votes = [frame.to_csv() for frame in (self.counts, self.shown_votes) if frame is not None]
        names = {"the features' names": digest(self.feature_names)} if self.feature_names else {}
        return names | {
            "the images": self.pixel_digest + self.external_digest,
            "the labels or splits": digest(self.own_table.to_csv(), self.classes),
            "the other columns": digest(self.table.drop(columns=self.own_table.columns).to_csv()),
            "the votes": digest(votes),
            "the rows left out": digest(
                self.left_out, *[self.unlabelled.to_csv()][: len(self.unlabelled)]
            ),
        }

    def channels_for(self, network: Network) -> int:
        """Grey is repeated, for a network that is given three means."""
        return max([self.preparation.channels, *map(np.size, network.normalisation or [])])

    def normalisation(self, network: Network) -> tuple[list[float], list[float]]:
        """A mean and SD for each channel that the network takes."""
        if network.normalisation is None:
            return self.moments
        mean, sd = (
            np.full(self.channels_for(network), 1.0) * each for each in network.normalisation
        )
        return mean.tolist(), sd.tolist()

    @property
    def moments(self) -> tuple[list[float], list[float]]:
        """The training images' mean and SD in each channel, on a scale from 0 to 1."""
        histogram = np.zeros((self.preparation.channels, 256))
        for row in self.train.index:
            histogram += [np.bincount(plane.ravel(), minlength=256) for plane in self.pixels[row]]
        shares, values = histogram / histogram.sum(axis=1, keepdims=True), np.arange(256) / 255
        mean = shares @ values
        return mean.tolist(), np.sqrt(np.maximum(shares @ values**2 - mean**2, 1e-6)).tolist()

    @property
    def augment(self) -> str:
        """What `augment: auto` means. Grey images have an up and a down, even when saved as RGB."""
        if self.features is not None:
            return "histology"  # nothing is augmented
        rows = self.train.index[:: max(1, len(self.train) // 50)]
        coloured = [(np.ptp(self.pixels[row], axis=0) > LEAST_COLOUR).mean() for row in rows]
        return "histology" if np.median(coloured) > MOST_MARKINGS else "radiograph"

    def by_subtype(self, keep: list[str] | None = None) -> "Cohort | None":
        """The same images labelled by the classes that `data.normal` merged, if it merged any."""
        subtypes = {plain_form(name): name for name in self.table.subtype[: self.internal].unique()}
        subtypes.pop(UNDECIDED, None)
        if len(subtypes) <= len(self.classes) or self.data.truth:  # which names no subtype
            return None
        if absent := [name for name in keep or [] if plain_form(name) not in subtypes]:
            raise UserError(
                f"`vog.classes`: {listing(absent)} is not among {listing([*subtypes.values()])}."
            )
        others = {subtypes[name] for name in map(plain_form, keep or subtypes)} - {self.classes[0]}
        classes = [self.classes[0], *sorted(others, key=natural)]
        target = self.table.subtype.map({name: at for at, name in enumerate(classes)})
        table = self.table.assign(
            label=self.table.subtype,
            target=target.fillna(-1).astype(int),
            split=self.table.split.where(target.notna(), "unused"),
        )
        return replace(
            self, table=table, unlabelled=self.unlabelled[:0], classes=classes, task="subtype"
        )

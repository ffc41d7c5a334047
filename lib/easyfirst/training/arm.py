"""An arm as a notebook defines it, checked for the slips that are easy to make."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import pandas as pd

from easyfirst.data.cohort import INTERNAL, Cohort
from easyfirst.data.images.pixels import pixel_digests, square_hash
from easyfirst.errors import DoesNotApplyError, UserError
from easyfirst.settings import Network, Settings, Training
from easyfirst.settings.studyfile import overridden
from easyfirst.stage import Stage
from easyfirst.store.code import CodeDigest

Schedule = Sequence[Stage] | Callable[[int], Sequence[Stage]]


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    schedule: Schedule
    cohort: Cohort
    settings: Settings  # the study's, with the arm's own model and training
    keep: bool
    listed: bool
    seeds: int | None
    watch: bool = False
    against: str | bool | None = None
    title: str = ""
    about: str = ""
    controls: Sequence[str] = ()
    _code: dict[Stage, dict[str, str]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UserError('Give the arm a name first, as in study.train("mine", [Stage(rows)]).')
        if self.seeds is not None and (not isinstance(self.seeds, Integral) or self.seeds < 1):
            raise UserError(
                f"`seeds` is how many to train, from 1, and got {self.seeds!r}."
                " To pick some, use Study(..., only_seeds=[0, 1])."
            )
        if not (self.against in (None, False) or isinstance(self.against, str)):
            raise UserError(f"`against` is another arm's name, or False, and got {self.against!r}.")
        if self.against == self.name:
            raise UserError(f"'{self.name}' cannot be its own baseline.")
        is_list = isinstance(self.controls, list | tuple)
        if not is_list or not all(isinstance(name, str) for name in self.controls):
            raise UserError('`controls` is a list of other arms, as in controls=["shuffled"].')
        if self.name in self.controls:
            raise UserError(f"'{self.name}' cannot be its own control.")
        if not isinstance(self.title, str) or not isinstance(self.about, str):
            raise UserError('`title` and `about` are words, as in title="training on soft labels".')
        if not callable(self.schedule):
            object.__setattr__(self, "schedule", self.stages(0))

    def code_of(self, stage: Stage, afresh: bool = False) -> dict[str, str]:
        """Hashes of the functions that a stage calls in training, as they first were."""
        if afresh or stage not in self._code:
            found = {name: CodeDigest(f, settings=True).value for name, f in stage.hooks.items()}
            self._code.setdefault(stage, found)
            return found
        return self._code[stage]

    def stages(self, seed: int) -> list[Stage]:
        given: Any = self.schedule(seed) if callable(self.schedule) else self.schedule
        stages = list(given) if isinstance(given, Iterable) else []
        if not stages or not all(isinstance(stage, Stage) for stage in stages):
            raise UserError(
                f"The schedule of '{self.name}' should be a list of one `Stage` or more,"
                " as in [Stage(rows)], or a function from the seed to such a list."
            )
        return stages


def own_settings(
    settings: Settings,
    cohort: Cohort,
    model: Network | Mapping[str, Any] | None,
    training: Training | Mapping[str, Any] | None,
) -> Settings:
    size = cohort.preparation.size
    if isinstance(model, Network):
        model = model.model_dump(exclude={"size"} - model.model_fields_set)
    sized = settings.model.model_copy(update={"size": size})
    network = overridden(sized, "model", model, example='{"name": "resnet34"}')
    others = [key for key, value in network if value != getattr(sized, key)]
    if settings.data.features and set(others) - {"hidden", "frozen"}:
        raise DoesNotApplyError(
            "An arm with a network of its own needs pixels, and this study trains on"
            " `data.features`. There an arm's `model` can set only `hidden`."
        )
    if (
        not settings.data.features
        and not network.frozen
        and {"hidden", "pooling"} & set(others)
        and (network.hidden or network.pooling)
    ):
        raise UserError('`hidden` and `pooling` are for a frozen encoder. Add "frozen": True.')
    if network.size != size:
        raise UserError(
            f"`model`: the images are prepared at {size} px, so an arm cannot have its own `size`."
            " Set it in the study file."
        )
    if isinstance(model, Mapping) and type(model.get("width")) is int:
        network = network.model_copy(update={"width": model["width"]})  # format 1 keyed it so
    own = overridden(settings.training, "training", training, example='{"epochs": 30}')
    if model and network.decisions and not settings.data.features:
        raise UserError(*network.decisions)
    settings = settings.model_copy(update={"model": network, "training": own})
    return settings.for_images(cohort.augment) if own.augment == "auto" else settings


def own_cohort(given: Cohort | None, usual: Cohort) -> Cohort:
    """A copy, so that a later edit of the table cannot change what an arm was."""
    cohort = usual if given is None else given
    if not isinstance(cohort, Cohort):
        raise UserError(
            "`cohort` takes a cohort, such as study.subtypes. To pick rows, use Stage(rows)."
        )
    if cohort.fold != usual.fold:
        raise UserError(f"That cohort is fold {cohort.fold}'s. Open it with Study(..., fold=k).")
    table = cohort.table
    used = table[table.split.isin([*INTERNAL, "external"])]
    if (pd.Index(cohort.classes).get_indexer(used.label) != used.target).any():
        raise UserError(
            "The cohort's `label` and `target` disagree. Edit both: `target` is the label's place"
            " in `classes`."
        )
    if cohort.features is not usual.features:
        raise UserError("A cohort keeps the study's features. Give others in `data.features`.")
    if cohort.pixels is not usual.pixels and cohort.features is None:
        hashes = [square_hash(square.tobytes()) for square in cohort.pixels]
        cohort = replace(
            cohort,
            **pixel_digests(
                hashes, cohort.pixels.shape, cohort.internal, cohort.labelled, cohort.data
            ),
        )
    elif not table.image.equals(usual.rows.image.reindex(table.index)):
        raise UserError(
            "A cohort's row numbers say which pixels are whose, and these have changed."
            " Keep the index of `study.cohort.table`."
        )
    return replace(cohort, table=table.copy())

"""The keys of a study file, their defaults and their bounds. docs/study-file.md explains each."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    model_validator,
)

from easyfirst.errors import UserError, counted, in_a_sentence, suggest

IN_MEMORY = Path("(in memory)")  # stands for what `Study.from_frame` was given
LEAST_SIZE = 8


def _anchored(path: Path, start: Path | None) -> Path:
    if path == IN_MEMORY:
        return path
    return Path(os.path.normpath((start or Path.cwd()) / path.expanduser()))


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _false_or_listed(value: Any) -> Any:
    return False if str(value).lower() == "false" else _listed(value)


def _word(value: Any) -> Any:
    """A class may be called True, 0 or null, which Python and YAML take for other things."""
    return (
        "null" if value is None else str(value) if isinstance(value, bool | int | float) else value
    )


def _typed(value: Any) -> Any:
    """The study file is read as text, and timm's arguments have no schema to say what they are."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_typed, value))
    with suppress(ValueError, AttributeError):
        return json.loads(value.lower())
    return value


def model_name(name: str, start: Path | None) -> str:
    """With its folder in full, if it names one."""
    source, _, place = name.partition(":")
    folder = _anchored(Path(place), start)
    is_local = source == "local-dir" or (
        source == "transformers" and (place.startswith((".", "~")) or folder.is_dir())
    )
    return f"{source}:{folder}" if is_local and place else name


def without_folders(name: str) -> str:
    """A model's name as it may be shown: of a path on this machine, only the last part."""
    return re.sub(r"(local-dir:|transformers:)(/|\w:\\)(.*[/\\])?", r"\1", name)


Location = Annotated[Path, AfterValidator(lambda path, info: _anchored(path, info.context))]
Word = Annotated[str, BeforeValidator(_word)]
Words = Annotated[list[Word], BeforeValidator(_listed)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Pace = Literal["root", "linear", "quadratic", "exponential", "logarithmic", "step"]
FIELD = r"\{([^{}]+?)(?::(0\d+)d?)?\}"  # a column in a template, perhaps padded, as in {id:04}
TEMPLATE_KEYS: tuple[str, ...] = ("image", "annotator", "vote", "label", "group", "split", "site")
TEMPLATE_KEYS += ("difficulty", "reference", "truth")
TABLE_FILE = "table_file"  # the column that says which table a row is from
SOURCES = ("hf-hub:", "local-dir:", "transformers:")
OUR_ARGUMENTS = {"num_classes", "in_chans", "pretrained", "checkpoint_path", "features_only"}
OUR_SBATCH_OPTIONS = {"job-name", "array", "output", "error", "wrap", "wait"}
SPLIT_AND_FOLDS = "`folds` and `data.split` each say which images to test on. Remove one"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _with_named_parts(pattern: str) -> str:
    try:
        has_names = bool(re.compile(pattern).groupindex)
    except re.error as error:
        raise ValueError(f"that is not a regular expression: {error}") from None
    if not has_names:
        raise ValueError("name each part to keep, as in (?P<slide>.+)-tile")
    return pattern


class Join(Section):
    table: Location
    by: Annotated[Words, Field(min_length=1)]
    sheet: str | None = None


class Data(Section):
    recipe: Literal["lidc", "fracatlas", "mitoses", "simulated-elbow"] | None = None
    source: Location | None = None
    sample: Annotated[int, Field(ge=50, le=100_000)] | None = None

    table: Annotated[list[Location], Field(min_length=1)] | Location | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    images: Location | None = None
    features: Location | None = None
    feature_columns: Words | None = None
    obtain: str = ""

    image: str | None = None
    extract: dict[Word, Annotated[str, AfterValidator(_with_named_parts)]] = {}
    join: Annotated[list[Join], BeforeValidator(_listed)] = []
    table_file_from: Location | None = None
    only: dict[str, Words] = {}
    ignore: Words = []
    votes: Words | None = None
    annotator: str | None = None
    vote: str | None = None
    counts: dict[Word, str | None] | None = None
    total: Count | None = None
    repeats: Literal["error", "first", "last", "drop"] = "error"
    label: str | None = None
    group: str | None = None
    split: str | None = None
    difficulty: str | dict[Word, float] | None = None
    reference: str | None = None
    truth: str | None = None
    site: str | None = None
    external: Words = []

    rename: dict[Word, Word] = {}
    separator: Annotated[str, Field(min_length=1)] | None = None
    finding: Word | None = None
    classes: Words | None = None
    ordered: Annotated[bool | list[Word] | None, Field(union_mode="left_to_right")] = None
    abstain: Words = ["unsure"]
    missing: Words = []
    positive: Word | None = None
    normal: Word | list[Word] | None = None
    thresholds: list[Share] | None = None
    test: Annotated[float, Field(gt=0, lt=1)] = 0.3
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.15

    crop: Share | None = None
    window: tuple[float, float] | Literal["file"] | None = None

    about: str = ""
    simulated: bool = False
    slots: bool = False

    @model_validator(mode="before")
    @classmethod
    def _knows_where_table_file_starts(cls, keys: Any, info: ValidationInfo) -> Any:
        """A copy of the study file in another folder must give that column the same values."""
        if not isinstance(keys, dict) or keys.get("table_file_from") or not keys.get("table"):
            return keys
        others = [value for key, value in keys.items() if key not in ("table", "about", "obtain")]
        is_used = re.search(rf"\b{TABLE_FILE}\b", str(others), re.IGNORECASE)
        return keys | {"table_file_from": info.context or Path.cwd()} if is_used else keys

    @model_validator(mode="after")
    def _has_templates_only_where_they_work(self) -> Self:
        by = [name for join in self.join for name in join.by]
        plain = {"votes": self.votes, "counts": (self.counts or {}).values(), "only": self.only}
        for key, names in (plain | {"extract": self.extract, "join": by}).items():
            if any(re.search(FIELD, name or "") for name in names or []):
                raise ValueError(f"`{key}` takes the names of columns, and not a template")
        return self

    @model_validator(mode="after")
    def _asks_for_one_finding(self) -> Self:
        if self.finding and (self.normal or self.classes):
            raise ValueError("`finding` makes the two classes, so remove `normal` and `classes`")
        if self.finding and self.positive and self.positive.lower() != self.finding.lower():
            raise ValueError("`finding` is the positive class, so remove `positive`")
        return self

    @model_validator(mode="after")
    def _grades_and_truth_stand_alone(self) -> Self:
        if self.ordered and (self.normal or self.finding or self.positive):
            raise ValueError(
                "`ordered` makes the classes grades. Remove `normal`, `finding` and `positive`"
            )
        others = (
            self.label,
            self.vote,
            self.reference,
            self.difficulty,
            self.group,
            self.site,
            self.split,
        )
        if self.truth and self.truth.casefold() in (str(each).casefold() for each in others):
            raise ValueError("`truth` is only tested against, so no other key may read its column")
        if isinstance(self.ordered, list) and len({*map(str.casefold, self.ordered)}) < max(
            2, len(self.ordered)
        ):
            raise ValueError("`ordered` lists two grades or more, each once, from the lowest")
        return self

    @model_validator(mode="after")
    def _names_its_inputs(self) -> Self:
        if isinstance(self.window, tuple) and self.window[0] >= self.window[1]:
            raise ValueError("`window` is [low, high], with low below high")
        if self.external and not self.site:
            raise ValueError("`external` lists values of a column, so name that column in `site`")
        if self.recipe:
            return self
        if not (
            self.images or self.features or self.table
        ):  # `easyfirst judge` needs only the table
            raise ValueError("give `images` and a `table`, or a `recipe`")
        if self.table is None:
            if self.image or ((self.votes or self.counts) and not self.join):
                raise ValueError("give the `table` that has those columns")
            if bool(self.annotator) != bool(self.vote) and not self.join:
                raise ValueError("readers' folders need both `annotator` and `vote`")
            return self
        if self.image is None:
            raise ValueError("give `image`, the table's column of image names")
        is_stacked = isinstance(self.table, list) or "*" in str(self.table)
        if bool(self.annotator) != bool(self.vote) and not (self.vote and is_stacked):
            raise ValueError(
                "a long table needs both `annotator` and `vote`, or a list of files in `table`"
            )
        shapes = sum(map(bool, (self.votes, self.vote, self.counts)))
        if shapes > 1 or not (shapes or self.label):
            raise ValueError(
                "give one of `votes`, `annotator` with `vote`, or `counts`; or `label` alone"
            )
        if list((self.counts or {}).values()).count(None) != bool(self.total) and (
            None in (self.counts or {}).values() or not self.counts
        ):
            raise ValueError("one class in `counts` may lack a column, and it needs `total`")
        return self


class Network(Section):
    name: Annotated[str, AfterValidator(lambda name, info: model_name(name, info.context))] = (
        "resnet18"
    )
    width: Annotated[float, Field(ge=1 / 32, le=4)] = 1.0
    pretrained: Annotated[bool | Location, Field(union_mode="left_to_right")] = False
    arguments: Annotated[dict[str, JsonValue], BeforeValidator(lambda v: _typed(v or {}))] = {}
    stages: Annotated[Count | None, BeforeValidator(lambda v: None if v == "all" else v)] = None
    frozen: bool = False
    pooling: Literal["cls", "mean", "both", "own"] | None = None
    hidden: Annotated[int, Field(ge=0, le=8192)] = 0

    @model_validator(mode="after")
    def _follows_from_the_name(self) -> Self:
        """These stay out of `model_fields_set`, so that another name implies its own."""
        has_weights = self.name.startswith(SOURCES) or (self.has_tag and self.width == 1)
        implied = {
            "pretrained": has_weights,
            "pooling": "own" if self.name.startswith("transformers:") else None,
        }
        self.__dict__.update({key: implied[key] for key in implied.keys() - self.model_fields_set})
        return self

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.pretrained and self.width != 1:
            raise ValueError("pretrained weights exist only for `width: 1`")
        # Model cards say `num_classes=0` for an encoder, so that much may be copied from them.
        if ours := sorted(key for key in OUR_ARGUMENTS if self.arguments.get(key)):
            raise ValueError(f"`arguments` cannot set {ours[0]}, which the study decides")
        overlay = self.arguments.get("pretrained_cfg_overlay", {})
        if not isinstance(overlay, dict):
            raise ValueError("`pretrained_cfg_overlay` takes keys, such as `mean` and `std`")
        if self.name.startswith("transformers:"):
            if not self.frozen:
                raise ValueError("a `transformers:` model is only an encoder. Add `frozen: true`")
            if self.stages or self.width != 1 or isinstance(self.pretrained, Path):
                raise ValueError(
                    "a `transformers:` model is whole, with its own weights: it takes no `stages`,"
                    " `width` or file. For weights on disk, name their folder: transformers:FOLDER"
                )
        return self

    @property
    def has_tag(self) -> bool:
        """Whether its name says which of timm's weights it has, as resnet18.a1_in1k does."""
        return "." in self.name and not self.name.startswith(SOURCES)

    @property
    def normalisation(self) -> tuple[Any, Any] | None:
        """The mean and SD for each channel, if `arguments` gives them."""
        given: Any = self.arguments.get("pretrained_cfg_overlay") or {}
        return (given["mean"], given["std"]) if {"mean", "std"} <= set(given) else None

    @property
    def decisions(self) -> list[str]:
        """What is left open, where a guess could give a wrong result."""
        if self.has_tag and not self.pretrained and "pretrained" not in self.model_fields_set:
            return [
                f"'{self.name}' names pretrained weights, which exist only for `width: 1`. Remove"
                " `width` from `model` or, for random weights, add `pretrained: false` there."
            ]
        overlay: Any = self.arguments.get("pretrained_cfg_overlay", {})
        given = [np.ravel(overlay[key]) for key in ("mean", "std") if key in overlay]
        is_sound = all(each.dtype.kind in "if" and len(each) in (1, 3) for each in given)
        if given and not (len(given) == 2 and is_sound and given[1].min() > 0):
            return [
                "`pretrained_cfg_overlay` needs both `mean` and `std`, each with one number or"
                " three, and SDs above 0."
            ]
        is_bare = isinstance(self.pretrained, Path) and not self.name.startswith(SOURCES)
        if self.frozen and is_bare and not self.has_tag and not self.normalisation:
            return [
                "A weights file does not say how its images were normalised, and a frozen encoder"
                " needs its makers' mean and SD. Add them under `model`, as in `arguments:"
                " {pretrained_cfg_overlay: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224,"
                " 0.225]}}`, which are ImageNet's. Or give `name` the weights' tag."
            ]
        return []

    @property
    def folder(self) -> Path | None:
        """Where the model lies, if `name` is a folder on this machine."""
        place = Path(self.name.partition(":")[2])
        return place if place.is_absolute() else None


class Model(Network):
    size: Annotated[int, Field(ge=LEAST_SIZE, le=2048)] = 224


class Training(Section):
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 15
    batch_size: Annotated[int, Field(ge=2)] = 32
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    decay: Share = 0.91
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    augment: Literal["auto", "histology", "radiograph", "flips", "none"] = "auto"
    precision: Literal["mixed", "full", "bfloat16"] = "mixed"
    optimiser: Literal["adam", "adamw"] = "adam"
    balance: Literal["none", "weights"] = "none"


class Proxies(Section):
    teacher: Network | None = Network(name="resnet18.a1_in1k", pretrained=True)
    seeds: Count | None = None


class Vog(Section):
    checkpoints: list[Count] | None = None
    until: Count | None = None
    classes: Words | None = None
    parts: Count | None = None
    subtype_controls: bool = True


class Pacing(Section):
    functions: list[Pace] = ["linear"]
    start: Share = 0.2
    until: Share = 0.8


class Hardware(Section):
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    threads: Count = 1
    workers_per_gpu: Count = 1
    cuda_graphs: bool = True
    lanes: Count = 4


class Slurm(Section):
    partition: str | None = None
    account: str | None = None
    minutes: Count = 240
    gpus: Annotated[int, Field(ge=0)] = 1
    cpus: Count = 1
    memory_gb: Count | None = 16
    seeds_per_job: Count = 1
    gpu_type: str | None = None
    constraint: str | None = None
    qos: str | None = None
    setup: Annotated[list[str], BeforeValidator(_listed)] = []
    options: dict[Annotated[str, Field(pattern=r"^(--)?[a-z][a-z_-]+$")], str | int | bool] = {}

    @model_validator(mode="after")
    def _leaves_our_options(self) -> Self:
        names = {name.lstrip("-").replace("_", "-") for name in self.options}
        if ours := sorted(names & OUR_SBATCH_OPTIONS):
            raise ValueError(f"`options` cannot set {ours[0]}, which a sweep needs as it is")
        if any("\n" in str(value) for value in [*self.options.values(), *dict(self).values()]):
            raise ValueError("an sbatch option is one line. Commands go in `setup`")
        return self


class Question(Section):
    arm: str | None = None
    best_of: Annotated[Words, Field(min_length=2)] | None = None
    against: str | None = None  # by default, the arm's own baseline
    # With none listed, the arm's own. False says that it is to have none.
    controls: Annotated[Literal[False] | list[Word], BeforeValidator(_false_or_listed)] = []

    @model_validator(mode="after")
    def _is_about_one_thing(self) -> Self:
        if bool(self.arm) == bool(self.best_of):
            raise ValueError("give each question either `arm` or `best_of`")
        if len(set(self.names)) < len(self.names):
            raise ValueError("a question names one arm twice")
        return self

    @property
    def members(self) -> list[str]:
        return self.best_of or [str(self.arm)]

    @property
    def names(self) -> list[str]:
        """Every arm that it names."""
        return [*self.members, *filter(None, [self.against]), *(self.controls or [])]


class Condition(Section):
    share: Share | None = None
    readers: Count | None = None
    wrong_labels: Annotated[float, Field(ge=0, lt=1)] | None = None
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    arms: Annotated[list[str], BeforeValidator(_listed)] | None = None

    def arms_among(self, known: Sequence[str]) -> list[str]:
        """The methods that it asks for: by default, all that the notebook has."""
        for name in (name for name in self.arms or [] if name not in known):
            raise UserError(
                f"`conditions` names the method '{name}'.{suggest(name, known)} The methods are"
                f" {', '.join(known)}."
            )
        return list(known) if self.arms is None else self.arms

    @property
    def of_data(self) -> dict[str, Any]:
        """The arguments for `conditions.under`."""
        return self.model_dump(include={"share", "readers", "wrong_labels"})

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude={"arms"}, exclude_none=True)

    @property
    def in_words(self) -> str:
        parts = []
        if self.share is not None:
            parts.append(f"{100 * self.share:g}% of the images")
        if self.readers is not None:
            parts.append(f"{counted(self.readers, 'reader')} an image")
        if self.wrong_labels is not None:
            parts.append(f"{100 * self.wrong_labels:g}% planted wrong labels")
        if self.epochs is not None:
            parts.append(counted(self.epochs, "epoch"))
        return in_a_sentence(parts or ["the data as it is"])


class Tuned(Section):
    """What `easyfirst tune` found. It is written, not typed."""

    validation_auc: dict[str, float]  # for each candidate, best first; of the `metric`
    metric: str = "auc"
    winner: str  # a hash of its settings, which shows whether they were edited afterwards
    # Hashes of what it was tuned on, where they are known.
    labels: str = ""
    pixels: str = ""


class Settings(Section):
    name: Annotated[str, Field(pattern=r"^[^/\\]*[^/\\.][^/\\]*$")] = "study"
    data: Data
    model: Model = Model()
    training: Training = Training()
    seeds: Annotated[int, Field(ge=1, le=1000)] = 5
    folds: Annotated[int, Field(ge=1, le=100)] = 1
    verdict_stage: Literal["last", "validation"] | Count = "last"
    notebooks: Annotated[list[str], Field(min_length=1)] = [
        "01_data_stats",
        "02_agreement_curriculum",
        "03_controls",
        "06_pathologist_kappa",
        "09_verdict",
    ]
    private: bool = True
    metric: Literal["auc", "accuracy", "balanced_accuracy", "kappa"] | None = None
    margin: Annotated[float, Field(gt=0, lt=0.5)] = 0.01
    questions: list[Question] | None = None
    conditions: list[Condition] | None = None
    note: str = ""
    options: dict[str, JsonValue] = {}
    tune: list[dict[str, Any]] = []
    tuned: Tuned | None = None
    proxies: Proxies = Proxies()
    vog: Vog = Vog()
    pacing: Pacing = Pacing()
    hardware: Hardware = Hardware()
    slurm: Slurm = Slurm()

    @model_validator(mode="after")
    def _checkpoints_exist(self) -> Self:
        if any(epoch > self.training.epochs for epoch in self.vog.checkpoints or []):
            raise ValueError("`vog.checkpoints` names an epoch past `training.epochs`")
        return self

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.folds > 1 and self.data.split:
            raise ValueError(SPLIT_AND_FOLDS)
        return self

    @model_validator(mode="after")
    def _nothing_is_asked_twice(self) -> Self:
        asked = [(each.members, each.against) for each in self.questions or []]
        conditions = [each.given for each in self.conditions or []]
        lists: dict[str, list[Any]] = {"questions": asked, "conditions": conditions}
        for key, own in lists.items():
            if any(own.count(each) > 1 for each in own):
                raise ValueError(f"`{key}` lists the same one twice")
        return self

    def for_images(self, augment: str) -> Self:
        """With `augment: auto` spelt out, as the one that suits the study's images."""
        if self.training.augment != "auto":
            return self
        training = self.training.model_copy(update={"augment": augment})
        return self.model_copy(update={"training": training})

    @property
    def metric_name(self) -> str:
        return self.metric or ("kappa" if self.data.ordered else "auc")

    @property
    def questioned_arms(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.questions or [] for name in each.names))

    @property
    def network(self) -> Model:
        """The model that is trained. On `data.features` that is a head and no more."""
        if not self.data.features:
            return self.model
        return Model(name="data.features", pretrained=False, frozen=True, hidden=self.model.hidden)

    @property
    def teacher(self) -> Network | None:
        """The transfer teacher. A study of heads has one only if it is a frozen encoder too."""
        teacher = self.proxies.teacher
        if self.data.features or (teacher and self.model.frozen and not teacher.frozen):
            return None
        return teacher

    @property
    def checkpoints(self) -> list[int]:
        """The baseline's epochs that VoG reads: 26, 28 and 30 of 30, scaled and kept apart."""
        if self.vog.checkpoints is not None:
            return sorted(set(self.vog.checkpoints))
        last = self.training.epochs
        gap = max(1, round(last / 15))
        return [epoch for epoch in (last - 2 * gap, last - gap, last) if epoch >= 1]

    @property
    def reorder_until(self) -> int:
        """Zhou et al.'s L: 16 of 30 epochs, scaled."""
        return self.vog.until or max(1, round(self.training.epochs * 16 / 30))

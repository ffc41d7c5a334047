"""provenance.json: what a report must know of a study, beyond its predictions and settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict

FILE = "provenance.json"


class _Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", " "), populate_by_name=True, extra="allow"
    )


class ArmFacts(_Record):
    """Under folds, the sizes are the first fold's."""

    seeds: list[int] = []
    images_by_stage: list[int] = []
    steps_by_stage: list[int] = []
    cohort: str = ""
    model: dict[str, Any] = {}
    pretrained_weights: list[str] = []
    training: dict[str, Any] = {}
    title: str = ""
    about: str = ""
    listed: bool = True  # whether it has its own figures in a study that asks no question
    is_an_order: bool = False
    condition: dict[str, Any] = {}
    extras: list[str] = []
    scores: list[str] = []
    relabelled: bool = False
    has_own_data: bool = False
    divides_by_shares: bool = False  # before it names the likeliest class


class DataFacts(_Record):
    """It names no image, patient or reader. What is blank was not recorded."""

    about: str = ""
    simulated: bool = False
    slots: bool = False
    has_given_labels: bool = False
    truth: str = ""  # its column
    tied: int = 0
    has_votes: bool = False
    readers: list[int] = []  # the fewest and the most of an internal image
    agreement: list[float | None] = []  # in pairs, with the majority, and Fleiss' kappa
    left_out: dict[str, int] = {}
    merged: dict[str, list[str]] = {}
    has_given_split: bool = False
    sizes: dict[str, int] = {}  # of the first fold's splits
    training_classes: dict[str, int] = {}
    levels: list[int] = []  # each one's training images
    source_size: list[list[int]] | None = None
    features: int = 0
    crop: float | None = None
    window: list[float] | None = None
    has_own_windows: bool = False


class Facts(_Record):
    easyfirst: str = ""
    python: str = ""
    arms: dict[str, ArmFacts] = {}
    trained_with: dict[str, list[str]] = {}
    encoder: dict[str, list[str]] = {}  # its `pooling` and `normalisation`
    data: DataFacts = DataFacts()
    is_tuned_here: bool = True
    is_the_winner: bool = False
    made_elsewhere: list[str] = []  # how `easyfirst judge` took the predictions
    caveats: list[str] = []
    gaps: str = ""  # the planned runs that have no result
    contents: dict[str, str] = {}  # hashes of all that was read
    # For a folder of an earlier release: what its files say by an older rule, by their names;
    # and the notebooks whose `opening` cells say what today's report works out itself.
    older_rules: dict[str, str] = {}
    spoken_for: list[str] = []

    def as_file(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_unset=True, indent=2) + "\n"

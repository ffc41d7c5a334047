"""What is stored is trusted only while it is whole, and still what was asked for."""

import types

import numpy as np
import pytest
import torch

from easyfirst import Stage, Study, scoring
from easyfirst.files import PACKAGE
from easyfirst.handover.export import export_model
from easyfirst.settings import Settings
from easyfirst.store.keys import SHIPPED_SCORING, without_comments
from easyfirst.training.step import Step
from tiny import reopen, trained, zero_data


@pytest.fixture
def vanilla(study_file):
    study = reopen(study_file)
    study.train("vanilla", [Stage(study.cohort.train)])
    return study


@pytest.mark.parametrize("last", [None, 40], ids=["all", "the end"])
@pytest.mark.parametrize("kind", ["stages", "weights", "scores"])
def test_zeros_behind_a_whole_header_are_made_again(vanilla, study_file, kind, last):
    def outcome(study):
        state = study.models("vanilla", 0)[0].state_dict()
        weights = torch.cat([value.flatten() for value in state.values()]).tolist()
        return (
            scoring.vog(study, "vanilla", 0).tolist(),
            weights,
            study.results.test_probabilities("vanilla").tolist(),
        )

    before = outcome(vanilla)
    for path in vanilla.out.glob(f"store/{kind}/*"):
        zero_data(path, last)
    assert vanilla.store.damaged()
    study = reopen(study_file)
    study.train("vanilla", [Stage(study.cohort.train)])
    assert outcome(study) == before


def test_zeros_in_the_cache_are_made_again():
    settings = Settings(data={"recipe": "simulated-elbow", "sample": 90}, model={"size": 8})
    cohort = Study(settings).cohort
    pixels = cohort.pixels.copy()
    for path in (cohort.pixel_file, next(cohort.data.images.iterdir())):
        path.write_bytes(path.read_bytes()[:-64] + bytes(64))
        assert (Study(settings).cohort.pixels == pixels).all()


def test_weights_made_again_elsewhere_leave_the_predictions_alone(vanilla, monkeypatch, capsys):
    (key,) = vanilla.results.first("vanilla").keys
    before, kept = (
        vanilla.store.predictions(key).read_bytes(),
        vanilla.store.weights(key, 1).read_bytes(),
    )
    chosen = vanilla.results.chosen("vanilla")[0].epoch
    vanilla.store.weights(key, chosen).unlink()
    learn = Step.eager  # another device rounds otherwise
    monkeypatch.setattr(Step, "eager", lambda self, x, draws, y: learn(self, x, draws, y + 0.1))
    for _ in range(2):
        assert len(vanilla.models("vanilla", 0, epochs=[1, 2, 3])) == 3
    assert vanilla.store.predictions(key).read_bytes() == before and len(trained(vanilla.out)) == 2
    assert chosen > 1 and vanilla.store.weights(key, 1).read_bytes() == kept
    # VoG compares checkpoints, so they must all be from one training.
    assert all("stand-in" in path.name for path in vanilla.store.find_weights(key, [1, 2, 3], True))
    assert "differ by up to" in capsys.readouterr().err
    assert "not exactly the model that was tested" in export_model(vanilla)


@pytest.mark.parametrize(
    "source",
    [
        "def score(): return np.ones(3) * VALUE",
        "power = VALUE\ndef score(): return np.ones(3) * power",
        "table = {'a': [VALUE]}\ndef score(): return np.ones(3) * table['a'][0]",
        "def helper(by=VALUE): return by\nscore = lambda: np.ones(3) * helper()",
        "score = (lambda own: lambda: own)(np.full(3, VALUE))",
        "from functools import partial\nscore = partial(np.full, 3, VALUE)",
        "class Mine:\n def by(self): return VALUE\nscore = lambda: np.ones(3) * Mine().by()",
        "exec('def by(): return VALUE', vars(mine))\nscore = lambda: np.ones(3) * mine.by()",
        "study.settings.options['by'] = VALUE\n"
        "score = lambda: np.ones(3) * study.settings.options['by']",
    ],
)
def test_an_edited_function_is_computed_again(vanilla, source):
    for value in (1, 2, 1):
        names = {
            "__name__": "__main__",
            "np": np,
            "study": vanilla,
            "mine": types.ModuleType("mine"),
        }
        exec(source.replace("VALUE", str(value)), names)
        assert vanilla.remember("vanilla", 0, "mine", names["score"]).tolist() == [value] * 3
    assert len(list(vanilla.out.glob("store/scores/*"))) == 2


def test_an_unedited_function_is_computed_once_wherever_it_stands(vanilla):
    calls = []
    for blank_lines in ("", "\n\n"):
        names = {"np": np, "calls": calls}
        exec(blank_lines + "def score():\n calls.append(1)\n return np.zeros(3)", names)
        vanilla.remember("vanilla", 0, "mine", names["score"])
    assert calls == [1]


def test_an_edit_of_our_own_scores_counts_too(vanilla, monkeypatch):
    before = scoring.vog(vanilla, "vanilla", 0)
    text = (PACKAGE / "scoring.py").read_text().replace("correction=0", "correction=1")
    edited = {"__name__": "easyfirst.scoring"}
    exec(compile(text, PACKAGE / "scoring.py", "exec"), edited)
    np.testing.assert_allclose(edited["vog"](vanilla, "vanilla", 0), before * 1.5**0.5)
    monkeypatch.setattr(
        scoring, "variance_of_gradients", lambda _, images, __: np.ones(len(images))
    )
    assert (scoring.vog(vanilla, "vanilla", 0) == 1).all()


def test_the_shipped_scoring_code_is_the_pinned_one():
    """Else users' stored scores would be computed again. See `SHIPPED_SCORING`."""
    assert without_comments(PACKAGE / "scoring.py") == SHIPPED_SCORING

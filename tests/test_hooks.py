"""A stage's own loss, augmentation and adaptive order, each against a plain torch loop."""

import ast
import copy
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.nn.functional import cross_entropy

from easyfirst import Stage, Study
from easyfirst.errors import UserError
from easyfirst.stage import batches
from tiny import (
    ROOT,
    easyfirst,
    make_notebook,
    make_study_file,
    released,
    reopen,
    simulate,
    trained,
)

RATE, DECAY = 0.01, 0.5


def examples():
    text = (ROOT / "docs" / "experiments.md").read_text("utf-8")
    section = text.partition("## A method of your own")[2].partition("\n## ")[0]
    return re.findall(r"(?s)```python\n(.*?)```", section)


def study_file_of(folder, kind, data=(), **settings):
    """Three classes, in colour. The network has no batch norm, so a plain loop can match it."""
    table, data = simulate(folder, classes=list("abc")), dict(data)
    training = {"epochs": 3, "batch_size": 16, "augment": "none", "learning_rate": RATE}
    training |= {"decay": DECAY, "weight_decay": 0} | settings.pop("training", {})
    model = {"name": "test_convnext", "size": 32, "frozen": kind == "encoder"}
    for name in table.image:
        Image.open(folder / "images" / name).convert("RGB").save(folder / "images" / name)
    if kind == "embeddings":
        values = np.random.default_rng(0).normal(size=(96, 5)) + np.arange(96)[:, None] % 3
        pd.DataFrame(values, table.image).add_prefix("f").to_csv(folder / "f.csv")
        data, model = data | {"images": None, "features": "f.csv"}, {"hidden": 4}
    table["site"] = np.where(table.index >= 84, "far", "near")
    return make_study_file(folder, table, data, model=model, training=training, **settings)


def focal(logits, targets):
    logs = logits.log_softmax(dim=1)
    return -(targets * (1 - logs.exp()) ** 2 * logs).sum(dim=1)


def dimmed(images, noise):
    return images * (0.5 + noise[:, 3, None, None, None] / 2)


def hardest_half(epoch):
    return np.resize(np.argsort(-epoch.losses)[: epoch.rows // 2], epoch.size)


def plain_loop(study, model, stage):
    """The stage as one would write it in torch. Returns the test probabilities."""
    cohort, train = study.cohort, study.cohort.train
    batches_of = study.trainer("mine").inputs(cohort.table.index.to_numpy())
    inputs, labels = torch.cat([x for _, x in batches_of]), torch.tensor(cohort.table.target.values)
    optimiser, noise = torch.optim.Adam(model.parameters()), np.random.default_rng([0, 1, 2])
    weights = torch.ones(len(labels))
    if stage.weights is not None:
        weights[train.index.tolist()] = torch.tensor(
            (stage.weights / stage.weights.mean()).values
        ).float()
    for epoch, rows in enumerate(study.order("mine", 0)):
        if stage.adaptive:
            own = train.index.tolist()
            losses = cross_entropy(model(inputs[own]), labels[own], reduction="none")
            hardest = train.index[losses.argsort(descending=True)[: len(own) // 2]]
            assert len(set(hardest) ^ set(rows)) <= 2
            counts = torch.bincount(labels[rows], minlength=3)
            weights = (len(rows) / counts.count_nonzero() / counts.clamp(min=1))[labels]
        optimiser.param_groups[0]["lr"] = RATE * DECAY**epoch
        draws = torch.tensor(noise.random((len(rows), 16), np.float32))
        for part in batches(len(rows), 16):
            x, y = inputs[rows[part]], labels[rows[part]]
            if stage.augment:
                mean, sd = (torch.tensor(each)[:, None, None] for each in cohort.moments)
                x = (dimmed(x * sd + mean, draws[part]) - mean) / sd
            if stage.loss:
                losses = focal(model(x), torch.eye(3)[y])
            else:
                losses = cross_entropy(model(x), y, reduction="none")
            optimiser.zero_grad()
            (losses * weights[rows[part]]).mean().backward()
            optimiser.step()
    return model(inputs[cohort.test.index.tolist()]).softmax(dim=1).detach().numpy()


@pytest.mark.parametrize(
    ("kind", "hook"),
    [("pixels", hook) for hook in ("loss", "augment", "order")]
    + [("embeddings", hook) for hook in ("loss", "order")],
)
def test_each_hook_matches_a_plain_torch_loop(tmp_path, kind, hook):
    training = {"balance": "weights"} if hook == "order" else {}
    study = reopen(study_file_of(tmp_path, kind, training=training))
    train = study.cohort.train
    stage = {
        "loss": Stage(train, loss=focal, weights=train.agreement),
        "augment": Stage(train, augment=dimmed),
        "order": Stage(train, order=hardest_half, adaptive=True),
    }[hook]
    study.train("mine", [Stage(train, size=4), stage])
    study.train("usual", [Stage(train, size=4), Stage(train)])
    (start,) = study.models("mine", 0, stage=1, epochs=[3])
    ours, usual = (
        study.results.records(study.results.first(a))[1].test[-1] for a in ("mine", "usual")
    )
    gap = abs(ours - plain_loop(study, copy.deepcopy(start), stage)).max()
    assert gap < 2e-3 and gap < abs(ours - usual).max() / 10


@pytest.mark.parametrize("kind", ["pixels", "embeddings"])
def test_cross_entropy_as_a_loss_is_the_default(tmp_path, kind):
    study = reopen(study_file_of(tmp_path, kind, training={"balance": "weights"}))
    rows = study.cohort.train[3:]
    soft = {"targets": 0.7 * np.eye(3)[rows.target] + 0.1, "weights": np.arange(len(rows))}
    study.train("usual", [Stage(rows, **soft)])
    study.train("mine", [Stage(rows, loss=torch.nn.CrossEntropyLoss(reduction="none"), **soft)])
    (usual,), (mine,) = (study.results.records(study.results.first(a)) for a in ("usual", "mine"))
    np.testing.assert_allclose(mine.test, usual.test, atol=1e-3)
    np.testing.assert_allclose(mine.loss, usual.loss, rtol=1e-3)


def test_it_is_stored_until_the_function_or_what_it_reads_changes(tmp_path):
    file = study_file_of(tmp_path, "embeddings")

    def count(source, **names):
        study = reopen(file)
        exec(
            f"stage = Stage(train, {source})",
            names := globals() | names | {"train": study.cohort.train},
        )
        study.train("mine", [names["stage"], Stage(study.cohort.train, size=8)])
        return len(trained(study.out)) // 2

    loss = "loss=lambda z, t: ((z - t) ** power).sum(dim=1)"
    assert [count(loss, power=power) for power in (2, 2, 4)] == [1, 1, 2]
    smooth = "loss=torch.nn.CrossEntropyLoss(reduction='none', label_smoothing={})"
    assert [count(smooth.format(share)) for share in (0.1, 0.1, 0.2)] == [3, 3, 4]
    order = "adaptive=True, order=lambda epoch: np.argsort({}epoch.losses)"
    assert [count(order.format(sign)) for sign in ("", "", "-")] == [5, 5, 6]


def test_a_function_that_has_changed_never_trains_under_its_old_key(tmp_path):
    study = reopen(study_file_of(tmp_path, "embeddings"))
    for power in (2, 4):
        loss = lambda z, t: ((z - t) ** power).sum(dim=1)  # noqa: B023, E731
        study.train(f"power {power}", [Stage(study.cohort.train, loss=loss)])
    shutil.rmtree(study.store.folder / "weights", ignore_errors=True)
    with pytest.raises(UserError, match="no longer the same"):
        study.models("power 2", 0)
    assert study.models("power 4", 0)


SLIPS = [
    ({"loss": lambda z, t: z.missing}, "`loss` raised AttributeError.*one finite loss for each"),
    (
        {"loss": cross_entropy},
        r"`loss` must give one finite loss.*\(16,\), and gave the shape \(\)",
    ),
    ({"loss": lambda z, t: (z - z - 1).log().sum(dim=1)}, "`loss` gave NaN"),
    ({"loss": lambda z, t: z.detach().sum(dim=1)}, "`loss` has no gradient"),
    ({"loss": "focal"}, "`loss` should be a function"),
    ({"order": lambda epoch: epoch.losses, "adaptive": True}, "not whole numbers"),
    ({"order": lambda epoch: [0, 1], "adaptive": True}, "must give .* positions.*and gave 2 from"),
    ({"order": lambda epoch: 1 / 0, "adaptive": True}, "`order` raised ZeroDivisionError"),
    ({"order": hardest_half}, "needs `adaptive=True`"),
]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        *(("embeddings", *slip) for slip in SLIPS),
        *(("pixels", *slip) for slip in SLIPS[:3]),
        ("pixels", {"augment": lambda x, u: x[:, :1]}, "`augment` must give .* shape"),
        ("pixels", {"augment": lambda x, u: x / 0}, "`augment` gave NaN"),
        ("embeddings", {"augment": dimmed}, "`augment` needs pixels"),
    ],
)
def test_a_slip_names_the_arm_and_what_was_expected(tmp_path, kind, options, message):
    study = reopen(study_file_of(tmp_path, kind))
    with pytest.raises(UserError, match=f"^mine, seed 0, stage 1: .*{message}"):
        study.train("mine", [Stage(study.cohort.train, **options)])
    assert not study.results.arms


def test_the_documented_stain_jitter_changes_nothing_at_the_middle_of_its_noise(study):
    exec(examples()[1].rpartition("study.train")[0], names := {})
    images = torch.rand(2, 3, 4, 4).clamp(min=0.01)
    torch.testing.assert_close(names["stain_jitter"](images, torch.full((2, 16), 0.5)), images)
    assert 0.001 < abs(names["stain_jitter"](images, torch.ones(2, 16)) - images).max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pixels", "encoder", "embeddings"])
def test_the_documented_methods_run_in_a_sweep_and_are_found_by_hand(tmp_path, kind):
    lines = [each for each in examples() if kind == "pixels" or "augment=" not in each]
    notebook = make_notebook(tmp_path / "mine.ipynb", "\n".join(lines))
    data = {"split": None, "site": "site", "external": "far"}
    file = study_file_of(tmp_path, kind, data, folds=2, seeds=1, private=True, notebooks=[notebook])
    easyfirst("run", file, "--out", tmp_path / "out")
    study = Study(file, tmp_path / "out", fold=2)
    assert len(study.results.arms) == len(lines) and not study.results.missing()
    names = {"study": study, "__name__": "__main__"}
    for statement in ast.parse("\n".join(lines)).body:  # one at a time, as Jupyter compiles them
        exec(ast.unparse(statement), names)
    assert len(trained(study.out)) == 2 * len(lines)
    assert len(set(study.order("self_paced", 0)[1])) < len(study.cohort.train)


def test_a_watched_baseline_is_trained_once(study, monkeypatch):
    study.train("vanilla", [Stage(study.cohort.train)], watch=True)
    other = Study(study.settings, study.out.with_name("other"), 0)
    other.train("vanilla", [Stage(study.cohort.train)])
    expected = other.history("vanilla", 0)
    monkeypatch.setattr("easyfirst.training.loop.fit", None)
    np.testing.assert_array_equal(study.history("vanilla", 0), expected)


def test_the_loop_gives_the_released_predictions(tmp_path):
    """On the processor that wrote them they are equal to the bit. Others round differently."""
    folder = released(2, tmp_path) / "pixels"
    file = folder / "study.yaml"
    old, new = Study(file, folder / "out"), Study(file, folder / "fresh", 0)
    new.train("vanilla", [Stage(new.cohort.train)])
    (before,), (now,) = (each.results.records(each.results.first("vanilla")) for each in (old, new))
    np.testing.assert_allclose(now.test[0], before.test[0], atol=0.02)

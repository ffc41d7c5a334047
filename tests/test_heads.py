"""Frozen encoders, embeddings, and the heads that are trained on them."""

import io
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from easyfirst import Stage, Study
from easyfirst.errors import DoesNotApplyError, ModelError, UserError
from easyfirst.handover.export import export_model
from easyfirst.handover.predict import predict
from easyfirst.scoring import vog
from easyfirst.settings import Model, Training
from easyfirst.settings.studyfile import load_settings
from easyfirst.stage import batches
from easyfirst.training.encoder import Encoder
from easyfirst.training.features import features_of
from easyfirst.training.head_steps import Steps
from tiny import (
    ROOT,
    easyfirst,
    embeddings,
    make_notebook,
    make_study_file,
    reopen,
    simulate,
    trained,
    with_features,
    zero_data,
)

FROZEN = {"name": "test_resnet", "frozen": True, "size": 32}


@pytest.mark.parametrize("optimiser", ["adam", "adamw"])
@pytest.mark.parametrize("shapes", [[(3, 6)], [(5, 6), (3, 5)]])
def test_the_steps_are_torchs(optimiser, shapes):
    rng, layers = np.random.default_rng(0), [torch.nn.Linear(*shape[::-1]) for shape in shapes]
    model = torch.nn.Sequential(
        *[m for each in layers for m in (each, torch.nn.ReLU())][:-1]
    ).double()
    flat = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()[None].copy()
    inputs, targets = rng.normal(size=(21, 6)), rng.random((21, 3))
    ours = Steps(flat, shapes, Training(optimiser=optimiser, weight_decay=0.1, batch_size=8))
    kind = torch.optim.AdamW if optimiser == "adamw" else torch.optim.Adam
    theirs = kind(model.parameters(), 0.02, weight_decay=0.1)
    for _ in range(3):
        order, total = rng.permutation(21), 0
        for rows in (order[part] for part in batches(21, 8)):
            theirs.zero_grad()
            batch = (model(torch.tensor(inputs[rows])), torch.tensor(targets[rows]))
            (loss := torch.nn.functional.cross_entropy(*batch)).backward()
            theirs.step()
            total += loss.item() * len(rows)
        assert ours.epoch(inputs, order[None], targets[order][None], 0.02) == pytest.approx(
            total / 21
        )
    expected = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    np.testing.assert_allclose(flat[0], expected, atol=1e-9)


@pytest.mark.parametrize("hidden", [0, 9])
def test_a_seed_gives_the_same_bits_in_any_company(tmp_path, hidden):
    file, found = with_features(tmp_path, model={"hidden": hidden}, seeds=7), []
    for at, seeds in enumerate([[3], [2, 3], range(7)]):
        study = reopen(file, out=f"out-{at}", seeds=seeds)
        rows = study.cohort.train
        study.train("arm", lambda seed, rows=rows: [Stage(rows[: 20 + seed % 2]), Stage(rows)])
        found.append(
            [a.tobytes() for r in study.results.records(study.results.runs("arm")[3]) for a in r]
        )
        assert len(trained(study.out)) == 2 * len(seeds) and study.results.test_auc("arm") > 0.9
    assert found[0] == found[1] == found[2]
    assert len({choice.test.tobytes() for choice in study.results.chosen("arm").values()}) == 7


def test_other_rows_features_never_reach_training(tmp_path):
    def losses(folder, factor):
        def scale(frame):
            frame.iloc[72:] *= factor
            return frame

        study = reopen(with_features(folder, scale))
        study.train("vanilla", [Stage(study.cohort.train)])
        return study.results.records(study.results.first("vanilla"))[0].loss.tolist()

    assert losses(tmp_path / "a", 1) == losses(tmp_path / "b", 50)


def test_vog_needs_hidden_units_and_is_the_closed_form_there(tmp_path):
    study = reopen(with_features(tmp_path))
    train = study.cohort.train
    study.train("linear", [Stage(train)])
    with pytest.raises(DoesNotApplyError, match=r"model\.hidden"):
        vog(study, "linear", 0)
    study.train("deep", [Stage(train)], model={"hidden": 8})
    raw, gradients = study.cohort.features[train.index], []
    for model in study.models("deep", 0, epochs=study.settings.checkpoints):
        first, bias, second, _ = (each.detach().numpy() for each in model.parameters())
        active = (raw - raw.mean(0)) / raw.std(0) @ first.T + bias > 0
        gradients.append((second[train.target] * active) @ first)
    np.testing.assert_allclose(vog(study, "deep", 0), np.std(gradients, 0).mean(1), rtol=1e-3)


def as_slides(frame, folder):
    for slide, rows in frame.groupby(frame.index.str[:2]):
        with h5py.File(folder / f"{slide}.h5", "w") as file:
            file["features"] = rows.to_numpy()
            file["coords"] = [
                [int(part) for part in name[:-4].split("_")[1:]] for name in rows.index
            ]


WRITERS = {
    "f.csv": lambda frame, path: frame.to_csv(path, encoding="utf-8-sig"),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
    "f.tsv.gz": lambda frame, path: frame.rename(index=lambda n: n[:-4]).to_csv(path, sep="\t"),
    "f.parquet": lambda frame, path: frame.reset_index().to_parquet(path),
    "indexed.parquet": lambda frame, path: frame.to_parquet(path),
    "lists.parquet": lambda f, path: pd.DataFrame({"id": f.index, "v": list(f.values)}).to_parquet(
        path
    ),
    "npy": lambda f, path: [
        np.save(path / n[:-4], row.to_numpy()[None]) for n, row in f.iterrows()
    ],
    "pt": lambda f, path: [
        torch.save([torch.tensor(r.values)], path / f"{n}.pt") for n, r in f.iterrows()
    ],
    "h5": as_slides,
}


@pytest.mark.parametrize("name", WRITERS)
def test_embeddings_are_matched_by_name_in_every_form(tmp_path, name):
    table = simulate(tmp_path)
    table["image"] = [f"s{at % 3}_{256 * at}_512.png" for at in table.index]
    frame = embeddings(table)
    extra = pd.concat([frame, frame[:1].set_axis(["s1_7_7.png"]) * np.nan]).rename_axis("tile")
    if "." not in name:
        (tmp_path / name).mkdir()
    WRITERS[name](extra.sample(frac=1, random_state=0), tmp_path / name)
    cohort = reopen(make_study_file(tmp_path, table, {"images": None, "features": name})).cohort
    np.testing.assert_array_equal(cohort.features, frame.loc[cohort.table.image])


def test_absent_repeated_ragged_and_non_finite_embeddings_are_one_error(tmp_path):
    file = with_features(tmp_path, data={"features": "vectors"})
    (tmp_path / "vectors" / "again").mkdir(parents=True)
    for at in range(2, 96):
        vector = {3: np.ones(5), 4: [np.inf] * 4, 5: np.ones((3, 4))}.get(at, np.full(4, at))
        np.save(tmp_path / "vectors" / f"scan{at:03}", vector)
    np.save(tmp_path / "vectors" / "again" / "scan002", np.ones(4))
    with pytest.raises(UserError) as caught:
        reopen(file)
    (said,) = caught.value.problems
    for part in ["2 have none (scan000.png, scan001.png)", "1 have several (scan002.png)"]:
        assert part in said
    for part in ["usual 4 (scan003.png)", "not finite (scan004.png)", "vector (scan005.png)"]:
        assert part in said


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: pd.concat([frame, frame[:1]]), "1 have several"),
        (lambda frame: frame.reset_index(drop=True), "96 have none.*names are like '0'"),
        (lambda frame: frame.assign(Split=1), "'Split' is a column of the labels"),
        (lambda frame: frame.assign(note="text"), "cannot be read.*text"),
    ],
)
def test_a_bad_table_of_embeddings_is_refused(tmp_path, spoil, message):
    with pytest.raises(UserError, match=message):
        reopen(with_features(tmp_path, spoil))


def test_an_image_is_encoded_once_for_all_seeds_folds_and_studies(tmp_path, own_cache, monkeypatch):
    encoded, encode = [], Encoder.encode

    def counting(self, pixels, rows, device):
        encoded.extend(rows)
        return encode(self, pixels, rows, device)

    monkeypatch.setattr(Encoder, "encode", counting)
    table = simulate(tmp_path)
    for rows, fold in [(table[:60], 1), (table[:60], 2), (table, 1)]:
        file = make_study_file(tmp_path, rows, {"split": None}, model=FROZEN, folds=2)
        study = Study(file, tmp_path / "out", fold=fold)
        study.train("vanilla", [Stage(study.cohort.train)])
        study.train("deep", [Stage(study.cohort.train)], model={"hidden": 4})
    assert len(encoded) == 96
    before = features_of(study.cohort, study.settings)[0]
    for path in own_cache.glob("encoder-*/**/*.safetensors"):
        zero_data(path)
    np.testing.assert_array_equal(features_of(study.cohort, study.settings)[0], before)


def test_a_frozen_encoder_gets_its_own_normalisation(tmp_path):
    source = timm.create_model("resnet10t", num_classes=0).eval()
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    model = FROZEN | {"name": "resnet10t.c3_in1k", "pretrained": "w.safetensors"}
    study = reopen(make_study_file(tmp_path, model=model))
    mean, sd = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = source((torch.tensor(study.cohort.pixels) / 255 - mean) / sd).detach()
    np.testing.assert_allclose(features_of(study.cohort, study.settings)[0], expected, atol=1e-4)


UNI2_H = """{name: vit_giant_patch14_224, frozen: true, size: 28, arguments: {patch_size: 14,
    depth: 1, num_heads: 2, init_values: 1e-5, embed_dim: 24, mlp_ratio: 5.33334, reg_tokens: 8,
    no_embed_class: true, mlp_layer: SwiGLUPacked, act_layer: SiLU, dynamic_img_size: true}}"""
VIRCHOW2 = """{name: vit_huge_patch14_224, frozen: true, size: 28, arguments: {depth: 1,
    num_heads: 2, embed_dim: 32, init_values: 1e-5, mlp_ratio: 5.3375, reg_tokens: 4,
    global_pool: "", mlp_layer: timm.layers.SwiGLUPacked, act_layer: torch.nn.SiLU}}"""


@pytest.mark.parametrize(("model", "prefix"), [(UNI2_H, 9), (VIRCHOW2, 5)], ids=["uni", "virchow"])
def test_pathology_architectures_build_and_their_registers_are_skipped(study_file, model, prefix):
    squares, network = (
        torch.randint(256, (2, 3, 28, 28)),
        load_settings(study_file, [f"model={model}"]).model,
    )
    own, both = (Encoder.make(network.model_copy(update={"pooling": p})) for p in (None, "both"))
    mean, sd = (torch.tensor(own.facts[key]).view(-1, 1, 1) for key in ("mean", "std"))
    tokens = own.body.forward_features((squares / 255 - mean) / sd)
    assert tokens.shape[1] == prefix + 4 and isinstance(own.body.blocks[0].mlp, timm.layers.GluMlp)
    torch.testing.assert_close(own(squares), tokens[:, 0])
    torch.testing.assert_close(
        both(squares), torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], 1)
    )


def test_a_transformers_encoder_is_whole_and_never_uses_its_pooler(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 8}
    source = transformers.ViTModel(transformers.ViTConfig(**sizes, image_size=16), False).eval()
    source.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(image_mean=[0.1] * 3, image_std=[0.2] * 3).save_pretrained(
        tmp_path
    )
    network = Model(name=f"transformers:{tmp_path}", frozen=True, size=32)
    squares = torch.randint(256, (2, 3, 32, 32))
    expected = source((squares / 255 - 0.1) / 0.2, interpolate_pos_encoding=True).last_hidden_state
    Encoder.make(network).save(tmp_path / "kept")
    for encoder in (Encoder.make(network), Encoder.load(tmp_path / "kept")):
        torch.testing.assert_close(encoder(squares), expected[:, 0])
    state = load_file(tmp_path / "model.safetensors")
    del state["layernorm.bias"]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=r"1 of its .*layernorm\.bias"):
        Encoder.make(network)


@pytest.mark.parametrize("inputs", ["images", "features.csv"])
def test_an_exported_head_alone_gives_the_tested_predictions(tmp_path, own_cache, inputs):
    training = {"epochs": 5, "learning_rate": 0.05}
    frozen = {"model": FROZEN | {"hidden": 6}, "training": training}
    study = reopen(
        make_study_file(tmp_path, **frozen) if inputs == "images" else with_features(tmp_path)
    )
    study.train("vanilla", [Stage(study.cohort.train)])
    shutil.rmtree(own_cache)
    assert "changed" not in export_model(study)
    shutil.move(study.out / "model", tmp_path / "copy")
    shutil.rmtree(own_cache, ignore_errors=True)
    found = pd.read_csv(io.StringIO(predict(tmp_path / "copy", tmp_path / inputs).csv), index_col=0)
    tested = study.results.test_probabilities("vanilla")[0]
    np.testing.assert_allclose(found.loc[study.cohort.test.image].iloc[:, :2], tested, atol=1e-5)


@pytest.mark.slow
def test_every_notebook_is_swept_on_embeddings_or_says_why_not(tmp_path):
    mine = make_notebook(tmp_path / "mine.ipynb", "study.cohort.pixels[0]")
    bundled = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))
    candidates = [{"training.learning_rate": 1e-6}, {"training.learning_rate": 0.05}]
    file = with_features(tmp_path, notebooks=[*bundled, mine], proxies={}, tune=candidates)
    assert (
        "winner is training.learning_rate=0.05" in easyfirst("tune", file, "--out", tmp_path).stdout
    )
    said = easyfirst("run", tmp_path / "tuned.yaml").stdout
    assert "05_vog_elbow: VoG does not apply to a linear head" in said
    assert "mine: This needs pixels" in said
    arms = set(pd.read_csv(tmp_path / "verdict.csv").arm)
    assert {"curriculum", "anti_curriculum", "soft_labels", "self_taught_50%_hard"} <= arms
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "was a linear classifier" in report and "executed/03_controls.ipynb" in report
    assert "05_vog_elbow" not in report
    assert (tmp_path / "tables" / "model-kappas.csv").exists() and "An Exception was" not in report
    again = ["--set", "model.hidden=4", "--set", "notebooks=[05_vog_elbow, 09_verdict]"]
    assert "VoG on features" in easyfirst("run", file, "--out", tmp_path / "deep", *again).stdout

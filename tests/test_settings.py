from pathlib import Path

import pytest

from easyfirst import Study
from easyfirst.cli import main
from easyfirst.errors import UserError
from easyfirst.settings import Section, Settings
from easyfirst.settings.studyfile import (
    candidate_name,
    find_study,
    load_settings,
    settings_text,
    values_of,
)
from tiny import ROOT, easyfirst, make_study_file


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoch=3", "unknown key 'training.epoch'. Did you mean 'epochs'"),
        ("seed=3", "unknown key 'seed'. Did you mean 'seeds'"),
        ("epochs=3", "Did you mean 'training.epochs'"),
        ("proxies.teacher.nme=x", "Did you mean 'name'"),
        ("seeds=0", "seeds: .*greater than or equal to 1"),
        ("training.learning_rate=nan", "finite"),
        ("model.pretrained=true", "only for `width: 1`"),
        ("data.vote=x", "both `annotator` and `vote`"),
        ("vog.checkpoints=[2, 9]", "past `training.epochs`"),
        ("notebooks=[03_control]", "Did you mean '03_controls'"),
        ("seeds", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_explained(study_file, override, message):
    with pytest.raises(UserError, match=message):
        load_settings(study_file, [override])


def test_values_mean_what_was_typed(study_file):
    overrides = [
        "training.learning_rate=1e-4",
        "data.positive=no",
        "data.group=007",
        "private=false",
    ]
    settings = load_settings(study_file, overrides)
    assert settings.training.learning_rate == 1e-4 and settings.private is False
    assert (settings.data.positive, settings.data.group) == ("no", "007")


def test_a_key_given_twice_is_refused(study_file):
    study_file.write_text(study_file.read_text() + "seeds: 9\n")
    with pytest.raises(UserError, match="'seeds' is given twice"):
        load_settings(study_file)


def test_paths_start_at_the_file_but_typed_ones_at_the_prompt(study_file):
    settings = load_settings(study_file, ["data.images=here"])
    assert settings.data.table == study_file.parent / "labels.csv"
    assert settings.data.images == Path.cwd() / "here"


@pytest.mark.parametrize("file", sorted(ROOT.glob("params/*.yaml")), ids=lambda path: path.stem)
def test_resolved_settings_reopen_the_same_from_another_folder(file, tmp_path):
    settings = load_settings(file)
    (tmp_path / "settings.yaml").write_text(settings_text(settings, tmp_path))
    assert load_settings(tmp_path / "settings.yaml").model_dump() == settings.model_dump()


def test_the_papers_settings():
    mhist, elbow = (load_settings(find_study(name)) for name in ("mhist", "elbow"))
    assert (mhist.model.name, mhist.model.size, mhist.model.pretrained) == ("resnet18", 224, False)
    assert (mhist.training.epochs, mhist.seeds, mhist.data.validation) == (50, 20, 0)
    assert mhist.private and mhist.training.batch_size == 16
    assert (elbow.checkpoints, elbow.reorder_until, elbow.seeds) == ([26, 28, 30], 16, 5)


@pytest.mark.parametrize(("epochs", "expected"), [(60, [52, 56, 60]), (6, [4, 5, 6]), (2, [1, 2])])
def test_checkpoints_scale_and_stay_distinct(study_file, epochs, expected):
    assert load_settings(study_file, [f"training.epochs={epochs}"]).checkpoints == expected


@pytest.mark.parametrize("seeds", ["0,1", "false", True, [], -1, 1.5])
def test_only_seeds_refuses_what_papermill_may_garble(study_file, seeds):
    with pytest.raises(UserError, match="only_seeds"):
        Study(study_file, only_seeds=seeds)


def test_the_command_gives_a_plain_message(tmp_path):
    done = easyfirst("run", "quik", expect=1, cwd=tmp_path)
    assert "Did you mean 'quick'" in done.stderr and not done.stdout


def test_check_finds_data_model_and_notebook_problems_together(tmp_path, capsys):
    (tmp_path / "mine.ipynb").write_text("{}")
    file = make_study_file(
        tmp_path, data={"group": "case"}, model={"name": "resnet81"}, notebooks=["mine"]
    )
    assert main(["check", str(file)]) == 1
    message = capsys.readouterr().err
    assert all(
        part in message for part in ("no column 'case'", "no model 'resnet81'", "mine.ipynb")
    )


def test_every_key_is_documented():
    page = (ROOT / "docs" / "study-file.md").read_text()
    keys = set(Settings.model_fields)
    for field in Settings.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys |= set(field.annotation.model_fields)
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_a_template_needs_no_inner_quotes_at_the_prompt(study_file):
    assert load_settings(study_file, ["data.image={id}_*"]).data.image == "{id}_*"


def test_a_candidate_is_named_as_a_study_file_spells_it():
    usual = values_of(
        load_settings(ROOT / "params" / "quick.yaml"), ["model.stages", "model.frozen"]
    )
    assert candidate_name(usual) == "model.stages=null, model.frozen=false"

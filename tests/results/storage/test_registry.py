import pytest
from simulated_runs import OBJECTIVE, create_model_record, create_score

from results.storage.model_directory import ModelDirectory
from results.storage.registry import ModelRegistry


def write_records(run_path, **scores):
    directories = {name: ModelDirectory(run_path / name) for name in scores}
    for name, directory in directories.items():
        directory.write_record(create_model_record(validation=scores[name]))
    return directories


def test_models_are_ranked_by_validation_loss(tmp_path):
    models = write_records(tmp_path, a=create_score(0.3), b=create_score(0.1))
    ModelRegistry(tmp_path).register_models(models, OBJECTIVE)
    assert [record.name for record in ModelRegistry(tmp_path).read_records()] == ["b", "a"]


def test_register_models_raises_on_mixed_objectives(tmp_path):
    models = write_records(tmp_path, a=create_score(0.3), b=create_score(0.1, objective="hinge"))
    with pytest.raises(ValueError, match="cannot rank a hinge score"):
        ModelRegistry(tmp_path).register_models(models, OBJECTIVE)
    assert not ModelRegistry(tmp_path).list_models()

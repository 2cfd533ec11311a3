import importlib
import pickle
import sys

import keras
import numpy as np
import pytest
from training_jobs import create_source, generate_configs

from results.errors import InputError
from search_spaces.sampling import SampledHyperParameters, Sampler
from search_spaces.source import resolve_space

SPACE = """
import keras, keras_tuner
from keras import layers

def build(hp, classes):
    model = keras.Sequential([keras.Input({shape}), layers.Flatten(), {output_layers}])
    model.compile(keras.optimizers.SGD(hp.Choice("rate", [0.1, 0.2])), {loss})
    return model

class Plain(keras_tuner.HyperModel):
    def __init__(self, num_classes):
        super().__init__()
        self.classes = num_classes
    def build(self, hp):
        return build(hp, self.classes)

class Fitting(Plain):
    def fit(self, hp, model, **options):
        pass
"""
SOFTMAX = "layers.Dense(classes, 'softmax')"
SPARSE = "'sparse_categorical_crossentropy'"


@pytest.fixture
def write_space(tmp_path):
    def write_file(name="build", classes=2, shape=(8, 8, 3), output_layers=SOFTMAX, loss=SPARSE):
        (tmp_path / "space.py").write_text(
            SPACE.format(shape=shape, output_layers=output_layers, loss=loss)
        )
        search_name, code = resolve_space(f"{tmp_path / 'space.py'}:{name}")
        return create_source(search_name, classes, code=code)

    return write_file


@pytest.mark.parametrize(
    ("output_layers", "loss"),
    [
        (SOFTMAX, SPARSE),
        (SOFTMAX, "'categorical_crossentropy'"),
        ("layers.Dense(classes), layers.Softmax()", SPARSE),
        ("layers.Dense(1, 'sigmoid')", "'binary_crossentropy'"),
        ("layers.Dense(1)", "keras.losses.BinaryCrossentropy(from_logits=True)"),
        ("layers.Dense(classes)", "keras.losses.SparseCategoricalCrossentropy(from_logits=True)"),
    ],
)
def test_logits_match_compiled_loss_for_each_output_type(write_space, output_layers, loss):
    source = write_space(output_layers=output_layers, loss=loss)
    configs = generate_configs(source, 5)
    assert configs == [{"rate": 0.1}, {"rate": 0.2}]
    trainable = source.load_space().build_trainable_model(configs[1], 8)
    assert trainable.compiled_learning_rate == pytest.approx(0.2)
    outputs, labels = trainable.model(np.random.default_rng(0).random((4, 8, 8, 3))), [0, 1, 1, 0]
    probabilities = np.array(keras.ops.softmax(trainable.convert_to_logits(outputs)))
    losses = trainable.compute_loss(keras.ops.array(labels), outputs)
    np.testing.assert_allclose(losses, -np.log(probabilities[range(4), labels]), atol=1e-4)


def test_hypermodel_receives_class_count(write_space):
    source = write_space("Plain", classes=7)
    assert source.load_space().build_network(generate_configs(source, 5)[0]).output_shape == (
        None,
        7,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "absent"}, "defines nothing named absent"),
        ({"name": "Fitting"}, "its own `fit`"),
        ({"shape": (8, 8, 1)}, "size, size, 3"),
        ({"output_layers": "layers.Dense(10, 'softmax')"}, "has 2 classes"),
        ({"output_layers": "layers.Dense(1, 'sigmoid')", "classes": 3}, "has 3 classes"),
        ({"output_layers": "layers.Dense(classes)"}, "gives logits"),
        ({"output_layers": f"layers.Lambda(lambda x: x), {SOFTMAX}"}, "plain Keras"),
        ({"output_layers": "layers.Dence(2)"}, r"AttributeError.*line 6"),
        ({"output_layers": "("}, "not valid Python"),
    ],
)
def test_unsupported_space_raises(write_space, changes, message):
    with pytest.raises(InputError, match=message):
        generate_configs(write_space(**changes), 5)


def test_code_hash_ignores_only_comments_and_formatting(write_space):
    code_hash = write_space().code.reference.code_hash
    assert write_space(loss=f"  {SPARSE}  # a comment\n").code.reference.code_hash == code_hash
    assert write_space(shape=(9, 9, 3)).code.reference.code_hash != code_hash


NOTEBOOK = """
import functools, keras_tuner
SIZE = {size}
def pooling():
    return keras.layers.{pooling}
def make(width):
    return lambda hp, depth=1: (width, depth, SIZE, pooling())
class Space(keras_tuner.HyperModel):
    def __init__(self, depth):
        self.depth = depth
    def build(self, hp):
        return built(hp, self.depth)
built = make({width})
spaces = [functools.partial(built, depth={depth}), Space({depth})]
"""


@pytest.mark.parametrize(
    "change", [{"size": 2}, {"pooling": "Average"}, {"width": 2}, {"depth": 2}]
)
def test_code_hash_of_notebook_object_covers_its_references(change):
    def compute_hashes(**values):
        cell = {"__name__": "__main__"}
        exec(
            NOTEBOOK.format(**{"size": 1, "pooling": "Max", "width": 1, "depth": 1} | values), cell
        )
        return {resolve_space(space)[1].reference.code_hash for space in cell["spaces"]}

    assert compute_hashes() == compute_hashes()
    assert not compute_hashes() & compute_hashes(**change)


def test_imported_space_is_pickled_by_value_under_unreserved_name(tmp_path, monkeypatch):
    (tmp_path / "sibling.py").write_text("def transfer(hp):\n    return 'built'\n")
    monkeypatch.syspath_prepend(tmp_path)
    name, code = resolve_space(importlib.import_module("sibling").transfer)
    del sys.modules["sibling"]
    (tmp_path / "sibling.py").unlink()
    assert (name, pickle.loads(code.content)(None)) == ("own-transfer", "built")


def test_sampled_values_are_within_declared_range():
    for seed in range(30):
        hp = SampledHyperParameters(Sampler({}, str(seed), 1))
        assert hp.Choice("beta", [0.999, 0.99999]) in (0.999, 0.99999)
        assert hp.Fixed("scale", 1 / 255) == 1 / 255
        assert 0.9999 <= hp.Float("narrow", 0.9999, 0.99999) <= 0.99999
        assert hp.Float("stepped", 0, 0.3, step=0.1) in (0, 0.1, 0.2, 0.3)

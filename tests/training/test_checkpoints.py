import keras
import numpy as np
import pytest

from results.errors import CatdogError
from tuner.training.checkpoints import name_variables, restore_checkpoint, serialize_checkpoint


def build_model(*layer_names):
    """The layers have equal shapes, so restoring by position would not raise."""
    layers = [keras.layers.Dense(3, name=name) for name in layer_names]
    model, optimizer = keras.Sequential([keras.Input((3,)), *layers]), keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    return model, optimizer


def serialize_random_state(model, optimizer):
    rng = np.random.default_rng(0)
    for variable in model.weights + optimizer.variables:
        variable.assign(rng.uniform(1, 9, variable.shape).astype(variable.dtype))
    return serialize_checkpoint(name_variables(model, optimizer))


def get_layer_state(model, optimizer, index):
    layer = model.layers[index]
    slots = optimizer._momentums[2 * index : 2 * index + 2]
    return [variable.numpy() for variable in [*layer.weights, *slots, optimizer.iterations]]


@pytest.mark.parametrize(
    ("saved_names", "restored_names", "restored_indices"),
    [(["a", "b"], ["b", "a"], [1, 0]), ([None, None], [None, None], [0, 1])],
    ids=["reordered", "unnamed"],
)
def test_checkpoint_restores_by_layer_name(saved_names, restored_names, restored_indices):
    saved, restored = build_model(*saved_names), build_model(*restored_names)
    restore_checkpoint(serialize_random_state(*saved), name_variables(*restored))
    for saved_index, restored_index in enumerate(restored_indices):
        np.testing.assert_equal(
            get_layer_state(*restored, restored_index), get_layer_state(*saved, saved_index)
        )


def test_restore_raises_on_missing_variable():
    checkpoint = serialize_random_state(*build_model("a", "b"))
    with pytest.raises(CatdogError, match="no variable model/c/kernel"):
        restore_checkpoint(checkpoint, name_variables(*build_model("a", "c")))

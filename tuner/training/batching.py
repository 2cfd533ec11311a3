"""What every worker function needs to run a model: equal batches and a dtype policy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray


def predict_in_batches(
    predict_batch: Callable[[NDArray[Any]], Any], rows: list[NDArray[Any]], batch_size: int
) -> Any:
    """The last batch is padded with the first rows, so that only one shape is compiled."""
    batches = np.resize(np.arange(len(rows)), (-(-len(rows) // batch_size), batch_size))
    outputs = [predict_batch(np.stack([rows[index] for index in batch])) for batch in batches]

    def join_batches(*tensors: Any) -> NDArray[Any]:
        return np.concatenate(list(map(keras.ops.convert_to_numpy, tensors)))[: len(rows)]

    return keras.tree.map_structure(join_batches, *outputs)


@contextmanager
def use_compute_dtype(dtype: str | None) -> Iterator[None]:
    """Layers that are created in the block compute in `dtype`, or in float32 for None."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(f"mixed_{dtype}" if dtype else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)

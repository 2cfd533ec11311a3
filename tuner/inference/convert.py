"""The subprocess of `export`: converts a model, then runs both the original and the export.

Conversion needs a separate process because converters print from C++, can crash, and require
TensorFlow even if the caller's backend is JAX.
"""

import sys
from pathlib import Path

import numpy as np

from tuner.inference.formats import EXPORT_FORMATS
from tuner.inference.saved_model import Classifier
from tuner.runtime.backend import claim_process, load_keras

# The files exchanged with the parent process, in the target's directory.
PIXELS_FILE, PROBABILITIES_FILE, ERROR_FILE = "pixels.npy", "probabilities.npy", "error.txt"


def convert_model(format_name: str, source: Path, target: Path) -> None:
    """Write `target`, then save both models' outputs for PIXELS_FILE to PROBABILITIES_FILE."""
    claim_process()
    load_keras()
    classifier, export_format = Classifier(source), EXPORT_FORMATS[format_name]
    export_format.write_model(classifier, target)
    predict_batch = export_format.load_model(target)
    pixels = np.load(target.with_name(PIXELS_FILE))
    # Two batches of different sizes verify that the batch dimension is dynamic.
    batches = np.split(pixels.astype(np.float32), [1])
    actual = np.concatenate([predict_batch(batch) for batch in batches])
    expected = classifier.predict_probabilities(pixels)
    np.save(target.with_name(PROBABILITIES_FILE), [expected, actual])


if __name__ == "__main__":
    format_name, source, target = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    try:
        convert_model(format_name, source, target)
    except Exception as error:
        target.with_name(ERROR_FILE).write_text(str(error) or repr(error), errors="replace")
        raise

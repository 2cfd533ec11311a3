"""The manifest (data.json): a data set's class names, and each image's label and split."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def compute_dataset_version(manifest: Mapping[str, Any]) -> str:
    """Hash the class names and each image's digest, label and split, ignoring paths and order."""
    images = sorted((each["digest"], each["label"], each["split"]) for each in manifest["photos"])
    return hashlib.sha256(json.dumps([manifest["classes"], images]).encode()).hexdigest()[:16]

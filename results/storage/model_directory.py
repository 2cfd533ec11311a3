"""The directory of one saved model: its .keras file, its record and its test predictions."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from results.files import read_json, write_json
from results.records import ModelRecord


@dataclass(frozen=True)
class ModelDirectory:
    path: Path

    @property
    def model_path(self) -> Path:
        return self.path / "model.keras"

    @property
    def record_path(self) -> Path:
        return self.path / "model.json"

    @property
    def predictions_path(self) -> Path:
        return self.path / "scores.npz"

    @property
    def is_saved(self) -> bool:
        return self.record_path.exists() and self.model_path.exists()

    @property
    def is_final(self) -> bool:
        return self.is_saved and not self.read_record().is_provisional

    def read_record(self) -> ModelRecord:
        return msgspec.convert(read_json(self.record_path), ModelRecord)

    def write_record(self, record: ModelRecord) -> None:
        write_json(self.record_path, msgspec.to_builtins(record))

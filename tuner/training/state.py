"""The history and checkpoints of a model that trains outside a search."""

import shutil
from pathlib import Path

from msgspec import Struct

from results.files import write_bytes
from results.records import Epoch
from results.storage.journal import Journal
from results.storage.migration import upgrade_epoch_event
from tuner.training.job import Outcome


class _EpochEvent(Struct, frozen=True):
    epoch: Epoch
    progress: float


class TrainingState:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        journal_path = directory / "epochs.jsonl"
        self._journal = Journal[_EpochEvent](journal_path, _EpochEvent, upgrade_epoch_event)
        events = self._journal.read_events()
        if events and not self._get_checkpoint_path(len(events)).exists():
            shutil.rmtree(directory)  # it ended in a model file, which has been deleted since
            events = []
        self.history = [event.epoch for event in events]
        self.progress = events[-1].progress if events else 0.0  # through its schedule, 0 to 1

    def read_checkpoint(self, epoch: Epoch | None = None) -> bytes | None:
        """Return the checkpoint of `epoch`, by default the last; None before the first."""
        if not self.history:
            return None
        return self._get_checkpoint_path((epoch or self.history[-1]).number).read_bytes()

    def find_best_epoch(self) -> Epoch | None:
        losses = [(each.validation.loss, each.number) for each in self.history if each.validation]
        return self.history[min(losses)[1] - 1] if losses else None

    def add_epoch(self, outcome: Outcome, progress: float, keep_best: bool = False) -> None:
        epoch = outcome.create_epoch(len(self.history) + 1)
        write_bytes(self._get_checkpoint_path(epoch.number), outcome.checkpoint)
        self._journal.append_event(_EpochEvent(epoch, progress))
        self.history.append(epoch)
        self.progress = progress
        best_epoch = self.find_best_epoch() if keep_best else None
        self.delete_checkpoints(kept_numbers=(epoch.number, (best_epoch or epoch).number))

    def delete_checkpoints(self, kept_numbers: tuple[int, ...] = ()) -> None:
        kept_paths = set(map(self._get_checkpoint_path, kept_numbers))
        for path in set(self._directory.glob("epoch-*.npz")) - kept_paths:
            path.unlink()

    def _get_checkpoint_path(self, epoch_number: int) -> Path:
        return self._directory / f"epoch-{epoch_number}.npz"

"""The model registry: which saved models a run offers, by name and rank.

Registering reads no test image. The run's journal also counts the test evaluations.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct, field, structs

from results.records import ModelRecord, get_comparable_loss
from results.storage.journal import Journal
from results.storage.migration import read_reported_models
from results.storage.model_directory import ModelDirectory


class ModelsRegistered(Struct, frozen=True, tag="registered", tag_field="event"):
    directories: dict[str, str]  # by model name in rank order, relative to the run directory


class ModelsEvaluated(Struct, frozen=True, tag="tested", tag_field="event"):
    model_hashes: list[str] = field(name="models")


class ModelRegistry:
    """Methods that write need the run's lock."""

    def __init__(self, run_path: Path) -> None:
        self._run_path = run_path
        event_type = ModelsRegistered | ModelsEvaluated
        self._journal = Journal[ModelsRegistered | ModelsEvaluated](
            run_path / "journal.jsonl", event_type
        )

    def list_models(self) -> dict[str, ModelDirectory]:
        """Return the models by name, the champion first."""
        events = self._read_events(ModelsRegistered)
        directories = events[-1].directories if events else read_reported_models(self._run_path)
        return {name: ModelDirectory(self._run_path / path) for name, path in directories.items()}

    def read_records(self) -> list[ModelRecord]:
        """A model's name follows its rank, so the registry's replaces the one it was saved with."""
        return [
            structs.replace(
                directory.read_record(), name=name, path=self._relativize(directory.model_path)
            )
            for name, directory in self.list_models().items()
        ]

    def register_models(self, models: Mapping[str, ModelDirectory], objective: str) -> None:
        """Make `models` the run's models, ranked by their validation loss."""

        def get_rank_key(name: str) -> tuple[float, bool, str]:
            # Two runs of one trial share its score, and their average's loss is at most that.
            record = models[name].read_record()
            loss = get_comparable_loss(record.validation, objective)
            return loss, record.origin != "ensemble", name

        self._store_models({name: models[name] for name in sorted(models, key=get_rank_key)})

    def unregister_models(self, parent_directory: Path) -> None:
        models = self.list_models()
        self._store_models(
            {
                name: directory
                for name, directory in models.items()
                if parent_directory not in directory.path.parents
            }
        )

    def record_test_evaluation(self, model_hashes: Iterable[str]) -> None:
        """Completing an interrupted evaluation of the same models does not count again."""
        evaluations = self._read_events(ModelsEvaluated)
        event = ModelsEvaluated(list(model_hashes))
        if set(event.model_hashes).difference(*(each.model_hashes for each in evaluations)):
            self._journal.append_event(event)

    def count_test_evaluations(self) -> int:
        return len(self._read_events(ModelsEvaluated))

    def _store_models(self, models: Mapping[str, ModelDirectory]) -> None:
        directories = {name: self._relativize(each.path) for name, each in models.items()}
        self._journal.append_event(ModelsRegistered(directories))

    def _read_events[Event](self, event_type: type[Event]) -> list[Event]:
        return [event for event in self._journal.read_events() if isinstance(event, event_type)]

    def _relativize(self, path: Path) -> str:
        return path.relative_to(self._run_path).as_posix()

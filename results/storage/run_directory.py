"""The directory that holds everything that a run writes. It stores no absolute path to itself."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from results.errors import InputError
from results.files import PARTIAL_PREFIX, read_json, write_json
from results.records import RunSettings, Search
from results.storage.migration import upgrade_run_files, upgrade_run_settings
from results.storage.registry import ModelRegistry
from results.storage.search_log import SearchLog

FORMAT_VERSION = 2
# Every top-level name that a run writes.
RESERVED_FILE_NAMES = (
    "run.json",
    "data.json",
    "report.json",
    "report.html",
    "samples.npz",
    "journal.jsonl",
    "failures.log",
    ".lock",
)
RESERVED_DIRECTORY_NAMES = ("searches", "presets", "set-aside")
_MANIFEST_ENTRY_KEYS = {"digest", "path", "label", "split"}


class RunDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.manifest_path = self.path / "data.json"
        self.report_path = self.path / "report.json"
        self.html_path = self.path / "report.html"
        self.failure_log_path = self.path / "failures.log"
        self.registry = ModelRegistry(self.path)
        self._settings_path = self.path / "run.json"
        self.settings = self._read_settings()

    @property
    def exists(self) -> bool:
        return self.settings.data_path is not None

    def validate_exists(self) -> None:
        if not self.exists:
            raise InputError(
                f"There is no run in {self.path}. Start one with `catdog-tune auto --data IMAGES`, "
                "or pass another --run-dir."
            )

    def validate_reserved_names(self) -> None:
        """Raise InputError if a new run would overwrite or adopt an entry that is not a run's."""
        names = (*RESERVED_FILE_NAMES, *RESERVED_DIRECTORY_NAMES)
        conflicts = [str(self.path / name) for name in names if self._is_name_taken(name)]
        # After the scan, as another process may just have created the run.
        self.settings = self._read_settings()
        if conflicts and not self.exists:
            raise InputError(
                f"A new run in {self.path} would overwrite {', '.join(conflicts)}. "
                "Move what is there, or pass another --run-dir."
            )

    def update_settings(self, **changes: Any) -> None:
        settings = msgspec.structs.replace(self.settings, format=FORMAT_VERSION, **changes)
        if settings != self.settings:
            write_json(self._settings_path, msgspec.to_builtins(settings))
            self.settings = settings

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """The operating system releases the lock when its holder dies."""
        from filelock import FileLock, Timeout

        self.validate_reserved_names()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=1)  # `status` holds it briefly
        except Timeout:
            raise InputError(
                f"Another catdog-tune is already running in {self.path}. Wait for it, follow it "
                "with `catdog-tune status`, or use another --run-dir."
            ) from None
        try:
            self.settings = self._read_settings()
            for parent in ("", "searches/**/", "presets/**/"):
                for partial_path in self.path.glob(f"{parent}{PARTIAL_PREFIX}{'[0-9a-f]' * 8}*"):
                    partial_path.unlink()
            if self.exists:
                self.update_settings()  # first, so that an older release rejects the run
                upgrade_run_files(self.path)
            yield
        finally:
            lock.release()

    def get_search_directory(self, name: str) -> Path:
        return self.path / "searches" / name

    def get_preset_directory(self, name: str) -> Path:
        return self.path / "presets" / name

    def list_preset_directories(self) -> list[Path]:
        return sorted(self.path.glob("presets/*/"))

    def list_work_directories(self) -> list[Path]:
        return sorted([*self.path.glob("searches/*/"), *self.list_preset_directories()])

    def read_search_logs(self) -> list[SearchLog]:
        logs = map(SearchLog, sorted(self.path.glob("searches/*/")))
        return [log for log in logs if log.has_search]

    def read_searches(self) -> list[Search]:
        """Return each search's current state, also while another process runs it."""
        logs = self.read_search_logs()
        states = {trial.state for log in logs for trial in log.search.trials.values()}
        if "running" in states and not self._has_writer():
            for log in logs:
                log.pause_running_trials()
        return [log.search for log in logs]

    def list_model_paths(self) -> dict[str, Path]:
        """Return the registered models' .keras files by name, the champion first."""
        self.validate_exists()
        if not (models := self.registry.list_models()):
            raise InputError(
                f"{self.path} has no saved model yet. "
                f"Run `catdog-tune report --run-dir {self.path}` first."
            )
        return {name: directory.model_path for name, directory in models.items()}

    def archive_directory(self, directory: Path) -> Path:
        """Move a search or a preset to set-aside/. The other models stay registered."""
        archive = self.path / "set-aside"
        archive.mkdir(exist_ok=True)
        suffix = f"{time.strftime('%Y%m%d-%H%M%S')}-{len(list(archive.iterdir())) + 1}"
        self.registry.unregister_models(directory)
        self.report_path.unlink(missing_ok=True)
        return directory.rename(archive / f"{directory.name}-{suffix}")

    def log_failure(self, title: str, details: str) -> None:
        with self.failure_log_path.open("a", encoding="utf-8") as file:
            file.write(f"== {title}\n{details}\n")

    def compute_journal_checksum(self) -> int:
        """The checksum changes whenever a search or a preset does."""
        paths = [directory / "journal.jsonl" for directory in self.list_work_directories()]
        return zlib.crc32(b"".join(path.read_bytes() for path in paths if path.exists()))

    def _is_name_taken(self, name: str) -> bool:
        """Return False also for what an interrupted first start leaves before run.json exists."""
        path = self.path / name
        with suppress(OSError, ValueError, LookupError, TypeError):
            if name in RESERVED_DIRECTORY_NAMES and path.is_dir():
                return any(path.iterdir())
            if name == ".lock" and path.is_file():
                return path.stat().st_size > 0
            if path == self.manifest_path and path.is_file() and not self.exists:
                return set(read_json(path)["photos"][0]) != _MANIFEST_ENTRY_KEYS
        return os.path.lexists(path)

    def _read_settings(self) -> RunSettings:
        if not self._settings_path.is_file():
            return RunSettings(FORMAT_VERSION)
        try:
            stored = read_json(self._settings_path)
            if stored["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} was made by a newer catdog-tune. Upgrade to open it."
                )
            return msgspec.convert(upgrade_run_settings(stored), RunSettings)
        except ValueError, KeyError, TypeError:
            raise InputError(
                f"{self._settings_path} is damaged or belongs to another program. "
                "Restore it, or use another --run-dir."
            ) from None

    def _has_writer(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.path / ".lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

"""An append-only file of typed events. State is its replay, so a kill loses no recorded event."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from results.errors import CatdogError

type Upgrade = Callable[[dict[str, Any]], list[dict[str, Any]]]


class Journal[Event]:
    """`upgrade_event` maps a stored event of any released format to current ones."""

    def __init__(self, path: Path, event_type: Any, upgrade_event: Upgrade | None = None) -> None:
        self.path, self._event_type, self._upgrade_event = path, event_type, upgrade_event
        self._ends_with_newline = False

    def read_events(self) -> list[Event]:
        events: list[Event] = []
        for line_number, line in enumerate(self._read_complete_lines().splitlines(), 1):
            try:
                stored = json.loads(line)
                upgraded = self._upgrade_event(stored) if self._upgrade_event else [stored]
                events += [msgspec.convert(event, self._event_type) for event in upgraded]
            except (ValueError, LookupError, TypeError) as error:
                raise CatdogError(
                    f"Line {line_number} of {self.path} is damaged ({error}). Restore the file "
                    "from a backup, or use another --run-dir."
                ) from None
        return events

    def append_event(self, event: Event) -> None:
        """Return once the event is on disk. The caller holds the run's lock."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            if not self._ends_with_newline:
                file.truncate(len(self._read_complete_lines()))
            self._ends_with_newline = False
            # Unlike msgspec's encoder, json keeps infinities and undecodable file names.
            file.write(json.dumps(msgspec.to_builtins(event)).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._ends_with_newline = True

    def _read_complete_lines(self) -> bytes:
        """A kill or a full disk can truncate the last line."""
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]

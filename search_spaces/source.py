"""Identifies a search space in a form that a run can store and a worker can load."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from results.errors import InputError
from results.records import DeviceKind
from search_spaces.backbones import BACKBONES, Backbone, resolve_backbone
from search_spaces.custom.code import UserCode

if TYPE_CHECKING:
    from results.task import Task
    from search_spaces.space import Space

BUILT_IN_SPACES = ("scratch", "transfer")


@dataclass(frozen=True)
class SpaceSource:
    name: str
    task: Task
    device_kind: DeviceKind = "cpu"
    code: UserCode | None = None
    # The records travel with the source, so workers search what the driver has.
    backbones: tuple[Backbone, ...] = field(default_factory=lambda: tuple(BACKBONES.values()))

    @property
    def key(self) -> str:
        code_hash = self.code and self.code.reference.code_hash
        return f"{self.name}-{self.task}-{self.device_kind}-{code_hash}"

    def load_space(self) -> Space:
        """A user's code runs when a model is first built, which the driver never does."""
        return _load_cached_space(self)

    def create_space(self) -> Space:
        from search_spaces.custom.space import CustomSpace
        from search_spaces.scratch import ScratchSpace
        from search_spaces.transfer import TransferSpace

        if self.code:
            return CustomSpace(self.task, self.device_kind, self.name, self.code)
        if self.name == "transfer":
            return TransferSpace(self.task, self.device_kind, self.backbones)
        return ScratchSpace(self.task, self.device_kind)


_load_cached_space = lru_cache(maxsize=8)(SpaceSource.create_space)


def resolve_space(space: object) -> tuple[str, UserCode | None]:
    """Return the search's name and code for a built-in name, `FILE.py:NAME` or an object."""
    if isinstance(space, str):
        return (space, None) if space in BUILT_IN_SPACES else UserCode.read_file(space)
    name, code = UserCode.serialize_object(space)
    return f"own-{name}" if name in BUILT_IN_SPACES else name, code


def resolve_backbone_option(
    space_name: str, option: str | Path | Sequence[str | Path] | None
) -> tuple[Backbone, ...]:
    """Resolve names, hub names and directories, given as a list or separated by commas."""
    if not option:
        return ()
    if space_name != "transfer":
        raise InputError(f"backbone={option!r} applies to the transfer space, not {space_name}.")
    if isinstance(option, str | Path):
        option = [option] if Path(option).is_dir() else str(option).split(",")
    references = [str(reference).strip() for reference in option]
    references = [each.lower() if each.lower() in BACKBONES else each for each in references]
    return tuple(dict.fromkeys(map(resolve_backbone, references)))

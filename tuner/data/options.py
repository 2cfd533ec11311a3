"""The options that control how a data set is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataOptions:
    """The field names are released: they are command-line options and keys in run.json."""

    class_names: tuple[str, ...] | None = None
    labels_from: str | None = None
    label_column: str | None = None
    class_level: int | None = None
    near_copies: str | None = None

    def __post_init__(self) -> None:
        if self.class_names is not None:  # JSON supplies a list
            object.__setattr__(self, "class_names", tuple(self.class_names))

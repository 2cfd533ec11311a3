"""Parses and normalizes the names of directories, files, columns and classes."""

import re
import unicodedata
from functools import lru_cache

SPLITS = TRAIN, VALIDATION, TEST = "train", "validation", "test"  # in ascending priority
EVALUATION = "evaluation"  # validation in some data sets, test in others

_SPLIT_ALIASES = {
    TRAIN: "train|training|trainval|trn",
    VALIDATION: "val|valid|validation|validate|validating|vld|dev",
    TEST: "test|tests|testing|tst",
    EVALUATION: "eval|evaluation|holdout|heldout",
}
_STOP_WORDS = "sets?|data|dataset|images?|imgs?|photos|pics|split|labels?"
_SPLIT_PATTERNS = {
    split: re.compile(f"({aliases})({_STOP_WORDS})?") for split, aliases in _SPLIT_ALIASES.items()
}


def tokenize_name(name: str) -> list[str]:
    """Return the lowercase words of `name`: train, labels and v for `trainLabels_v2`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def normalize_words(name: str) -> str:
    """Return the lowercase words of `name`, separated by single spaces."""
    return " ".join(tokenize_name(name))


@lru_cache(maxsize=4096)
def parse_split(name: str) -> str | None:
    """Return the split in a name such as `valid`, `test1`, `training_set` or `seg_train`."""
    splits = {
        split
        for word in tokenize_name(name)
        for split, pattern in _SPLIT_PATTERNS.items()
        if pattern.fullmatch(word)
    }
    if splits == {TRAIN, VALIDATION}:
        return TRAIN
    return splits.pop() if len(splits) == 1 else None


def remove_split_words(name: str) -> str:
    """Return "cats" for `cats_train`, and "" for `train_set`."""
    return " ".join(
        word
        for word in tokenize_name(name)
        if not parse_split(word) and not re.fullmatch(_STOP_WORDS, word)
    )


def parse_integer(text: str) -> int | None:
    """Parse an integer in the forms that spreadsheets write: 7, 007, 7.0 or 7,00."""
    match = re.fullmatch(r"([+-]?[0-9]{1,30})([.,]0{1,2})?", text)
    return int(match[1]) if match else None


def fold_case(text: str) -> str:
    """Case-fold `text` in Unicode NFC: macOS decomposes accents, and spreadsheets do not."""
    return unicodedata.normalize("NFC", text).casefold()


@lru_cache(maxsize=65536)
def normalize_name(name: str) -> str:
    """Return one key for names that differ only in case, separators or number format."""
    if (number := parse_integer(name)) is not None:
        return str(number)
    if len(name) == 1:  # In a data set of letters, A and a are two classes.
        return name
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", fold_case(name).strip())


@lru_cache(maxsize=65536)
def stem_name(name: str) -> str:
    """Return one key for a singular and its plural: cats, foxes, puppies, wolves."""
    stem = re.sub(r"(?<=\w\w)[es]{1,4}$", "", normalize_name(name).casefold())
    return re.sub(r"(?<=\w)v$", "f", re.sub(r"(?<=\w)y$", "i", stem))

"""Parses labels from file names, as in cat.123.jpg, great_dane_07.png or 3_1042.jpg."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from tuner.data.names import TRAIN, parse_split, stem_name

# Words that cameras, phones and download tools put in any file name.
_GENERIC_WORD = re.compile(
    r"img|imgp|image|images|dsc[nf]?|dcim|pxl|mvimg|gopr|dji|cimg|pict?|picture|photo|foto|p|wa"
    r"|screenshot|screen|shot|whatsapp|signal|fb|snapchat|frame|file|scan|download|untitled|copy"
    r"|of|id|sample|aug",
    re.IGNORECASE,
)
_HASH = re.compile(r"(?<![^\W_])(?=[a-f]*\d)[0-9a-f]{8,}(?![^\W_])", re.IGNORECASE)
_SEPARATORS = " ._-()"
_MIN_MEAN_CLASS_SIZE = 3


def parse_labels(file_names: Sequence[str]) -> list[str | None]:
    """Return each name's label, from the first parser that yields plausible classes."""
    for parse_label in (_parse_words_near_number, _parse_first_word, _parse_first_number):
        labels = [parse_label(_remove_suffix_and_hashes(name)) for name in file_names]
        class_sizes = Counter(stem_name(label) for label in labels if label)
        stems = {stem for stem, size in class_sizes.items() if size > 1}
        if len(stems) > 1 and class_sizes.total() >= _MIN_MEAN_CLASS_SIZE * len(class_sizes):
            return [label if label and stem_name(label) in stems else None for label in labels]
    return [None] * len(file_names)


def parse_known_label(file_name: str, class_stems: Collection[str]) -> str | None:
    """Return the label in `file_name` if its stem is in `class_stems`."""
    name = _remove_suffix_and_hashes(file_name)
    labels = (parse_label(name) for parse_label in (_parse_words_near_number, _parse_first_word))
    return next((label for label in labels if label and stem_name(label) in class_stems), None)


def _remove_suffix_and_hashes(file_name: str) -> str:
    return _HASH.sub("0", re.sub(r"\.[A-Za-z]\w{1,3}$", "", file_name))


def _parse_words_near_number(name: str) -> str | None:
    """Return the words before the first number, or else those after it."""
    chunks = re.split(r"\d+", name)
    if len(chunks) < 2:
        return None
    return _remove_generic_words(chunks[0]) or _remove_generic_words(chunks[1])


def _parse_first_word(name: str) -> str | None:
    first, *rest = re.split(r"[ ._-]", name, maxsplit=1)
    is_word = rest and re.fullmatch(r"[^\W\d_]{2,}\d*|[^\W\d_]\d+|[^\W\d_]", first)
    return first if is_word and _remove_generic_words(first.rstrip("0123456789")) else None


def _parse_first_number(name: str) -> str | None:
    match = re.fullmatch(r"(?:(?:class|label)[._-])?(\d{1,3})[._-]\d+", name, re.IGNORECASE)
    return match[1] if match else None


def _remove_generic_words(text: str) -> str | None:
    text = text.strip(_SEPARATORS)
    if text.casefold() == TRAIN:  # the vehicle
        return text
    words = re.split(r"[ ._()-]+", text)
    kept = [word for word in words if not _GENERIC_WORD.fullmatch(word) and not parse_split(word)]
    return (text if kept == words else "_".join(kept)) or None

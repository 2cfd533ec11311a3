"""Maps the raw labels, with their spelling variants, to one ordered list of classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from results.errors import InputError
from results.formatting import format_count, format_list
from tuner.data.labels.layout import LayoutEntry
from tuner.data.names import SPLITS, normalize_name, parse_integer, stem_name


def resolve_class_names(
    entries: Sequence[LayoutEntry], requested_names: Sequence[str] | None
) -> dict[str, str]:
    """Map each raw label to its class, in class order. The training split's spelling is used."""
    counts = Counter((SPLITS.index(entry.split), entry.label) for entry in entries)
    labels = {label for _, label in counts}
    names_by_number = _map_numbers_to_names(labels, requested_names) if requested_names else {}
    by_normalized_name: dict[str, str] = {}
    by_stem: dict[str, list[tuple[int, str]]] = defaultdict(list)
    classes = {}
    for split_index, label in sorted(counts, key=lambda key: (key[0], -counts[key], key[1])):
        number = parse_integer(label)
        name = label if number is None else names_by_number.get(number, str(number))
        key, stem = normalize_name(name), stem_name(name)
        if key not in by_normalized_name:
            # Stems merge only across splits: within one, glass and glasses are two classes.
            earlier_names = (each for index, each in by_stem[stem] if index < split_index)
            by_normalized_name[key] = next(earlier_names, name)
            by_stem[stem].append((split_index, by_normalized_name[key]))
        classes[label] = by_normalized_name[key]
    numbers_by_name = {name: number for number, name in names_by_number.items()}

    def get_sort_key(label: str) -> tuple[bool, int, str, str]:
        name = classes[label]
        number = numbers_by_name.get(name, parse_integer(name))
        return number is None, number or 0, name.casefold(), name

    return {label: classes[label] for label in sorted(classes, key=get_sort_key)}


def _map_numbers_to_names(labels: set[str], names: Sequence[str]) -> dict[int, str]:
    numbers = sorted({number for label in labels if (number := parse_integer(label)) is not None})
    if not all(names) or len(set(map(normalize_name, names))) < len(names):
        raise InputError(
            f"--class-names {','.join(names)} has an empty or repeated name. Pass different names "
            "separated by commas, as in cat,dog."
        )
    if not numbers:
        if set(map(stem_name, names)) == set(map(stem_name, labels)):
            return {}
        raise InputError(
            "--class-names applies to numbered classes, but these already have names: "
            f"{format_list(sorted(labels))}. Remove the option."
        )
    if len(numbers) != len(names):
        raise InputError(
            f"--class-names has {format_count(len(names), 'name')}, and the labels have "
            f"{format_count(len(numbers), 'number')}: {format_list(map(str, numbers), 10)}. "
            "Pass one name for each, in that order."
        )
    return dict(zip(numbers, names, strict=True))

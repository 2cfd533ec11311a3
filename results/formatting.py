"""Number and text formatting shared by the terminal, CSV, Markdown and HTML outputs."""

import json
import unicodedata
from collections.abc import Iterable
from typing import Any

UNDEFINED = "–"
# Zero-width joiners are normal in Persian, Indic and emoji names, but `str.isprintable` is False.
ZERO_WIDTH_JOINERS = "\u200c\u200d"


def format_percent(fraction: float | None, digits: int = 2) -> str:
    return UNDEFINED if fraction is None else f"{fraction:.{digits}%}"


def format_decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.4f}"


def format_interval(bounds: list[float]) -> str:
    """Format the lower and upper bounds of a fraction in percent, without a percent sign."""
    return f"{100 * bounds[0]:.1f}–{100 * bounds[1]:.1f}"


def format_percentage_points(difference: float) -> str:
    return f"{100 * difference:+.2f}"


def format_p_value(p_value: float) -> str:
    return "p<0.001" if p_value < 0.001 else f"p={p_value:.{3 if p_value < 0.1 else 2}f}"


def format_compact_count(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1e3:.0f}k" if count >= 10_000 else f"{count:,}"


def format_file_size(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.1f} MB" if byte_count >= 999_500 else f"{byte_count / 1e3:.0f} kB"


def format_milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{2 if seconds < 0.001 else 1}f} ms"


def format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {remainder:02}s" if minutes else f"{remainder}s"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_list(names: Iterable[str], max_count: int = 3, conjunction: str = "and") -> str:
    """Join `names`. If two or more exceed `max_count`, they are replaced with "N more"."""
    items = list(names)
    if len(items) > max_count + 1:
        items = [*items[:max_count], f"{len(items) - max_count:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_hyperparameter_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(format_hyperparameter_value, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def convert_to_strict_json(value: dict[str, Any]) -> dict[str, Any]:
    """Return `value` in JSON types, with NaN and infinity replaced by None."""
    return dict(json.loads(json.dumps(value), parse_constant=lambda _: None))


def escape_control_characters(text: object) -> str:
    """Replace control characters, which a terminal would interpret, with backslash escapes."""
    return "".join(char if _is_printable(char) else ascii(char)[1:-1] for char in str(text))


def _is_printable(char: str) -> bool:
    return char.isprintable() or char in ZERO_WIDTH_JOINERS or unicodedata.category(char) == "Zs"


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text

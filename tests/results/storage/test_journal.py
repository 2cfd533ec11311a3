import pytest
from simulated_runs import create_settings

from results.errors import CatdogError
from results.storage.search_log import BracketsPlanned, SearchLog


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("\0\0", ""),
        ("[]", ""),
        ('{"event": "started", "trial": "0000", "until": "three"}', "Expected `int`.*until"),
        ('{"event": "failed", "trial": "0000"}', "missing required field `reason`"),
        ('{"event": "unknown"}', "unknown"),
    ],
)
def test_invalid_line_raises_with_its_number_and_path(tmp_path, line, reason):
    SearchLog(tmp_path).record_event(BracketsPlanned(create_settings(), []))
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write(f'{line}\n{{"event": "done"}}\n')
    with pytest.raises(CatdogError, match=f"Line 2 of .*{reason}") as raised:
        SearchLog(tmp_path)
    assert str(tmp_path / "journal.jsonl") in str(raised.value)

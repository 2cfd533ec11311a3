import io

import pytest
from rich.cells import cell_len
from rich.console import Console
from simulated_runs import SPECIAL_CHARACTER_NAMES, replace_summary_text, simulate_report

from results.reporting.leaderboard import format_cells
from results.reporting.publish import publish_report
from tuner.cli.output.leaderboard import print_leaderboard


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    names = ["transfer-1", "transfer-2", "scratch-ensemble"]
    return publish_report(simulate_report(tmp_path_factory.mktemp("run"), names=names))


def render_leaderboard(summary, width):
    console = Console(file=io.StringIO(), width=width)
    print_leaderboard(summary, console)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 120, 160])
def test_terminal_truncates_no_metric(summary, width):
    text = render_leaderboard(summary, width)
    assert max(map(cell_len, text.splitlines())) <= width
    for model in summary["models"]:
        model_lines = " ".join(line for line in text.splitlines() if model["name"] in line)
        for heading, (value, detail) in format_cells(model).items():
            assert heading == "Configuration" or value in model_lines
            assert detail in text
    assert "Retrained on 2,800 images" in " ".join(text.split())


@pytest.mark.parametrize("name", SPECIAL_CHARACTER_NAMES)
def test_terminal_prints_names_as_plain_text(summary, name):
    assert render_leaderboard(replace_summary_text(summary, name), 200).count(name) == 8


def test_terminal_escapes_control_characters(summary):
    assert "\x1b" not in render_leaderboard(replace_summary_text(summary, "a\x1b[2Jb"), 80)

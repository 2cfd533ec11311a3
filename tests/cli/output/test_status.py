import io

from rich.console import Console
from simulated_runs import create_settings, simulate_unfinished_search

from results.records import Search
from tuner.cli.output.status import print_status


def render_status(searches):
    console = Console(file=io.StringIO(), width=80)
    print_status(searches, console)
    return console.file.getvalue()


def test_terminal_shows_progress_best_trials_and_each_failure_once():
    text = render_status([simulate_unfinished_search()])
    assert "unfinished" in text
    assert "4 of 10 trials tried, 4 epochs in 1m 15s, 1 running, 2 failed" in " ".join(text.split())
    assert "[bold]wide" in text
    assert "0002 and 0003 failed: [red]loss NaN" in text


def test_terminal_handles_no_searches_and_no_trials():
    assert "No search has started" in render_status([])
    assert "0 of 5 trials" in render_status([Search("scratch", create_settings(max_trials=5))])

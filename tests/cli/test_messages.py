from msgspec.structs import replace
from simulated_runs import create_score, simulate_search

from tuner.cli.messages import format_event
from tuner.runtime.events import SearchEnded


def test_interrupted_trial_gives_score_that_report_uses():
    search = simulate_search(trial_count=1)
    (trial,) = search.trials.values()
    scores = [create_score(0.4, 0.8255), create_score(0.5, 0.8)]
    trial.history = [replace(trial.history[0], validation=score) for score in scores]
    trial.target_epochs = 9
    text, _ = format_event(SearchEnded(search))[-1]
    assert "80.00% on validation after 2 epochs, and 82.55% at its best epoch" in text

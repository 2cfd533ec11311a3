import pytest
from simulated_runs import simulate_history, simulate_search

from results.reporting.importance import compute_importance


def test_finds_hyperparameter_that_determines_loss():
    first, *others = compute_importance(simulate_search()).effects
    assert (first.name, first.significance, first.best_value) == ("optimizer", "matters", "muon")
    assert {effect.name for effect in others} == {"learning_rate", "blocks", "flip", "dropout"}
    assert all(effect.significance != "matters" for effect in others)


def test_epoch_count_is_not_reported_as_effect():
    search = simulate_search()
    for trial in search.trials.values():
        trial.history = simulate_history(9 if trial.config["flip"] else 2, 0.2)
    importance = compute_importance(search)
    assert importance.epoch == 2
    assert {effect.significance for effect in importance.effects} == {"no clear effect"}


def test_one_short_trial_does_not_lower_compared_epoch():
    search = simulate_search()
    for trial in search.trials.values():
        trial.history = simulate_history(1 if trial.id == "0000" else 3, 0.2)
    importance = compute_importance(search)
    assert (importance.epoch, importance.trial_count) == (3, 39)


@pytest.mark.parametrize("trial_count", [0, 1, 11])
def test_reports_no_effects_below_min_trial_count(trial_count):
    assert compute_importance(simulate_search(trial_count=trial_count)).effects == []


def test_groups_values_of_any_type():
    search = simulate_search()
    for number, trial in enumerate(search.trials.values()):
        trial.config = {"mixed": [None, 3, "all", [1, 2]][number % 4], "fixed": 1, "size": number}
        if number < 4:
            trial.config["rare"] = number
    importance = compute_importance(search)
    assert {effect.name: list(effect.losses_by_value) for effect in importance.effects} == {
        "mixed": ["3", "None", "1, 2", "all"],
        "size": ["0 to 13", "14 to 26", "27 to 39"],
    }
    assert importance.untested_names == ["rare"]

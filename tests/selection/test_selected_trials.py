import pytest
from simulated_runs import create_score, create_settings

from results.records import Bracket, Epoch, Proposal, Rung
from results.storage.search_log import BatchProposed, BracketsPlanned, EpochCompleted, SearchLog
from tuner.selection.selected_trials import select_ensemble, select_trials


def create_search_log(run_path, *losses):
    log, bracket = SearchLog(run_path / "scratch"), Bracket([Rung(1, len(losses))])
    log.record_event(BracketsPlanned(create_settings(max_epochs=1), [bracket]))
    log.record_event(BatchProposed([Proposal({}, "", 0, 8)] * len(losses)))
    for trial_id, loss in zip(log.search.trials, losses, strict=True):
        log.record_event(EpochCompleted(trial_id, Epoch(1, 1, 0.9, create_score(loss), 1)))
    return log


@pytest.mark.parametrize(
    ("runner_up_loss", "top", "expected"),
    [(0.24, None, ["0001", "0000"]), (0.28, None, ["0001", "0001"]), (0.28, 2, ["0001", "0000"])],
)
def test_repeat_of_best_trial_replaces_weak_runner_up(tmp_path, runner_up_loss, top, expected):
    selected = select_trials(create_search_log(tmp_path, runner_up_loss, 0.2), top, None)
    assert [each.trial.id for each in selected] == expected
    assert [each.name for each in selected] == ["scratch-1", "scratch-2"]
    assert len({each.directory for each in [*selected, select_ensemble(selected)]}) == 3


def test_runner_up_is_kept_once_its_retraining_has_started(tmp_path):
    log = create_search_log(tmp_path, 0.2, 0.9)
    select_trials(log, 2, None)[1].directory.path.mkdir(parents=True)
    assert [each.trial.id for each in select_trials(log, None, None)] == ["0000", "0001"]

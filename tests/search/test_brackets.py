import pytest

from tuner.search.brackets import compute_bracket_sizes, count_affordable_trials, create_rungs


@pytest.mark.parametrize("max_epochs", [1, 2, 5, 9, 27, 100])
def test_brackets_use_every_trial_and_reach_max_epochs(max_epochs):
    for trial_count in range(1, 130):
        sizes = compute_bracket_sizes(trial_count)
        assert sum(sizes) == trial_count
        for size in sizes:
            rungs = create_rungs(size, max_epochs)
            assert (rungs[0].trial_count, rungs[-1].epochs) == (size, max_epochs)
            assert [r.epochs for r in rungs] == sorted({r.epochs for r in rungs})
            assert [r.trial_count for r in rungs] == sorted(
                (r.trial_count for r in rungs), reverse=True
            )
            assert rungs[-1].trial_count >= 1


def test_full_bracket_matches_hyperband():
    assert [(r.trial_count, r.epochs) for r in create_rungs(27, 27)] == [
        (27, 1),
        (9, 3),
        (3, 9),
        (1, 27),
    ]


def test_count_affordable_trials_fits_epoch_budget():
    assert [count_affordable_trials(epochs, 27, 40) for epochs in (-1, 26, 27, 148)] == [
        0,
        0,
        1,
        40,
    ]

"""The real oracle and journal with simulated losses, so that a search takes milliseconds."""

import os
import random
from collections import Counter

import pytest
from commands import read_events
from keras_tuner.engine.trial import TrialStatus
from simulated_runs import OBJECTIVE, create_score, create_settings

from results.files import write_bytes
from results.records import Bracket, Epoch, Proposal, Rung
from results.storage.search_log import BracketsPlanned, SearchLog
from tuner.search.brackets import compute_bracket_sizes, create_rungs
from tuner.search.oracle import HyperbandOracle

MAX_EPOCHS = 9


@pytest.fixture(autouse=True)
def disable_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


class AdaptiveProposer:
    """Seeds each batch with its observations, and stores them in the batch's configurations."""

    def propose_batch(self, search, bracket, count, observations):
        observed = [[each.config["x"], each.loss] for each in observations]
        rng = random.Random(f"{len(search.trials)} {observed}")
        return [Proposal({"x": rng.random(), "observed": observed}, "", 0, 8) for _ in range(count)]


def plan_brackets(directory, *rung_lists):
    settings = create_settings(max_epochs=MAX_EPOCHS)
    SearchLog(directory).record_event(BracketsPlanned(settings, list(map(Bracket, rung_lists))))
    return directory


def plan_search(directory, trial_count):
    sizes = compute_bracket_sizes(trial_count)
    return plan_brackets(directory, *(create_rungs(size, MAX_EPOCHS) for size in sizes))


def simulate_workers(
    directory, worker_count=1, seed=0, failure_rate=0.0, max_steps=10_000, depth_first=False
):
    """Complete epochs in an order that `seed` determines, until the end or `max_steps`."""
    log, rng = SearchLog(directory), random.Random(seed)
    log.pause_running_trials()
    oracle, running = HyperbandOracle(log, AdaptiveProposer(), depth_first), {}
    for _ in range(max_steps):
        for worker in set(range(worker_count)) - set(running):
            if (keras_trial := oracle.create_trial(str(worker))).status == TrialStatus.RUNNING:
                running[worker] = keras_trial
        if not running:
            break
        worker = rng.choice(sorted(running))
        keras_trial, trial = running[worker], oracle.get_search_trial(running[worker])
        number = trial.epochs + 1
        epoch_rng = random.Random(f"{trial.config['x']} {number}")
        if epoch_rng.random() < failure_rate:
            keras_trial.status, keras_trial.message = TrialStatus.FAILED, "NaN"
        else:
            write_bytes(log.get_checkpoint_path(trial, number), b"")
            score = create_score(round(epoch_rng.random(), 1))  # rounded, so that some tie
            epoch = Epoch(number, 1, 0.5, score, 1)
            oracle.update_trial(keras_trial.trial_id, {"epoch": epoch}, number)
            if number < trial.target_epochs:
                continue
            keras_trial.status = TrialStatus.COMPLETED
        oracle.end_trial(running.pop(worker))
    return log, oracle


def read_outcome(log):
    best = log.search.best_trial
    trials = [(t.id, t.config, t.epochs, t.state) for t in log.search.trials.values()]
    return best and best.id, trials, read_events(log.directory / "journal.jsonl", "proposed")


@pytest.mark.parametrize("failure_rate", [0, 0.1])
@pytest.mark.parametrize("trial_count", [1, 2, 7, 40, 47, 80])
def test_outcome_is_independent_of_workers_order_and_kills(tmp_path, trial_count, failure_rate):
    expected, _ = simulate_workers(
        plan_search(tmp_path / "serial", trial_count), failure_rate=failure_rate
    )
    assert len(expected.search.trials) == trial_count
    assert trial_count < 40 or expected.search.trials["0039"].config["observed"]
    for seed, max_worker_count in enumerate([6, 6, 30, 6]):
        directory, rng = plan_search(tmp_path / str(seed), trial_count), random.Random(seed)
        is_done = False
        while not is_done:
            worker_count, max_steps = rng.randint(1, max_worker_count), rng.randint(1, 30)
            log, oracle = simulate_workers(
                directory, worker_count, rng.random(), failure_rate, max_steps, seed == 3
            )
            is_done = oracle.is_done()
            with (directory / "journal.jsonl").open("a") as journal:
                journal.write('{"event": "epo')  # as if killed during a write
        assert read_outcome(log) == read_outcome(expected)
        epochs = read_events(directory / "journal.jsonl", "epoch")
        assert set(Counter((e["trial"], e["epoch"]["number"]) for e in epochs).values()) <= {1}


def test_batch_observes_first_rung_of_comparable_batches_except_latest(tmp_path):
    log, _ = simulate_workers(plan_search(tmp_path, 40), worker_count=4, failure_rate=0.15)
    trials = list(log.search.trials.values())
    assert not all(trial.history for trial in trials[3:23])
    for first_index, observed in [(3, []), (13, []), (23, trials[3:13]), (33, trials[3:23])]:
        expected = [[t.config["x"], t.history[0].validation.loss] for t in observed if t.history]
        assert trials[first_index].config["observed"] == expected


def test_rung_image_count_reaches_trial_and_separates_observations(tmp_path):
    rung_lists = [[Rung(1, 2, count), Rung(MAX_EPOCHS, 1)] for count in (50, 50, 80, 50)]
    log, oracle = simulate_workers(plan_brackets(tmp_path, *rung_lists))
    resources = Counter(
        (
            each.hyperparameters.values["tuner/epochs"],
            each.hyperparameters.values["tuner/image_count"],
        )
        for each in oracle.trials.values()
    )
    assert resources == {(1, 50): 6, (1, 80): 2, (MAX_EPOCHS, None): 4}
    observation_counts = [len(trial.config["observed"]) for trial in log.search.trials.values()]
    assert observation_counts == [0] * 6 + [2] * 2


def test_best_trials_are_promoted_and_only_final_checkpoints_remain(tmp_path):
    log, _ = simulate_workers(plan_search(tmp_path, 40), worker_count=3)
    trials = [trial for trial in log.search.trials.values() if trial.bracket == 1]
    first_losses = {t.id: t.history[0].validation.loss for t in trials}
    promoted_losses = [first_losses[t.id] for t in trials if t.epochs > 1]
    assert len(promoted_losses) == 12
    assert max(promoted_losses) <= min(first_losses[t.id] for t in trials if t.epochs == 1)
    fully_trained = [t for t in log.search.trials.values() if t.epochs == MAX_EPOCHS]
    assert set(tmp_path.glob("checkpoints/*")) == set(map(log.get_checkpoint_path, fully_trained))
    assert {trial.state for trial in log.search.trials.values()} == {"completed"}


def test_failed_trial_is_replaced_in_its_rung(tmp_path):
    log, _ = simulate_workers(plan_search(tmp_path, 40), failure_rate=0.15)
    assert any(trial.failure and trial.epochs > 1 for trial in log.search.trials.values())
    assert log.search.best_trial.epochs == MAX_EPOCHS


def test_ranking_and_promotion_raise_on_mixed_objectives(tmp_path):
    simulate_workers(plan_search(tmp_path, 3))
    journal_path = tmp_path / "journal.jsonl"
    planned, rest = journal_path.read_text().split("\n", 1)
    journal_path.write_text(f"{planned}\n{rest.replace(OBJECTIVE, 'hinge')}")
    with pytest.raises(ValueError, match="cannot rank a hinge score"):
        SearchLog(tmp_path).search.rank_trials()
    with pytest.raises(ValueError, match="cannot rank a hinge score"):
        simulate_workers(tmp_path)

import json

from simulated_runs import simulate_unfinished_search

from results.reporting.status import summarize_status


def test_summary_is_strict_json_with_every_trial():
    summary = json.loads(
        json.dumps(summarize_status([simulate_unfinished_search()]), allow_nan=False)
    )
    search = summary["searches"]["scratch"]
    assert (search["done"], search["best"]) == (False, "0000")
    best, running, diverged, _ = search["trials"]
    assert (best["epochs"], best["val_loss"], best["config"]) == (3, 0.2 + 0.4 / 3, {"a": 1})
    assert (running["state"], running["val_accuracy"]) == ("running", None)
    assert (diverged["val_loss"], diverged["failure"]) == (None, "[red]loss NaN")

"""Run directories with simulated predictions and searches, for testing reports."""

import math

import numpy as np
from scipy.special import softmax

from results.records import (
    Bracket,
    Epoch,
    ModelRecord,
    Report,
    Rung,
    Score,
    Search,
    SearchSettings,
    TrainingRecord,
    Trial,
)
from results.storage.predictions import SAMPLES_FILE, Predictions, SampleImages

OBJECTIVE = "balanced_cross_entropy"
SPECIAL_CHARACTER_NAMES = [
    "<script>alert(1)</script>",
    "[bold]",
    "=1+1",
    "$x$",
    "_private",
    "猫",
    '"><img src=x>',
    "a|b :cat:",
]


def create_settings(**overrides):
    defaults = {
        "space": "scratch",
        "class_count": 2,
        "device_kind": "cpu",
        "seed": 0,
        "max_epochs": 9,
        "retraining_epochs": 4,
        "winner_count": 2,
        "max_image_count": 4000,
        "allowed_values": {},
        "backbone": None,
        "code": None,
        "max_trials": 40,
        "objective": OBJECTIVE,
    }
    return SearchSettings(**defaults | overrides)


def create_score(loss, accuracy=0.9, objective=OBJECTIVE):
    return Score(loss, accuracy, accuracy, 1000, objective)


def create_model_record(**overrides):
    defaults = {
        "name": "model",
        "space": "scratch",
        "origin": "search",
        "config": {"blocks": 4, "optimizer": "muon", "learning_rate": 0.00312, "flip": True},
        "summary": "4 blocks from 32 filters, 128 px, Muon, strong augmentation",
        "parameters": 1000,
        "input_size": 128,
        "validation": create_score(0.1),
        "training": TrainingRecord("retrained", 2800, 200),
        "dataset_version": "0" * 16,
        "history": simulate_history(30, 0.1, validation_freq=5),
        "training_seconds": 754.0,
        "file_bytes": 4000,
    }
    return ModelRecord(**defaults | overrides)


def create_predictions(labels, probabilities, paths=None):
    labels, probabilities = np.asarray(labels), np.asarray(probabilities, dtype="float32")
    misclassified = np.flatnonzero(probabilities.argmax(axis=1) != labels)
    indices = misclassified[np.argsort(-probabilities[misclassified].max(axis=1))][:12]
    rng = np.random.default_rng(0)
    paths = paths or [f"test/{row}.jpg" for row in indices]
    return Predictions(
        image_hashes=np.arange(len(labels)).astype(str),
        labels=labels,
        probabilities=probabilities,
        misclassified_indices=indices,
        misclassified_paths=np.resize(np.array(paths, dtype=str), len(indices)),
        misclassified_pixels=rng.integers(0, 256, (len(indices), 32, 32, 3), dtype="uint8"),
        saliency_maps=rng.random((len(indices), 6, 6)),
    )


def create_hard_predictions(labels, predicted_labels, class_count=2):
    return create_predictions(
        labels, 0.8 * np.eye(class_count)[predicted_labels] + 0.2 / class_count
    )


def simulate_predictions(labels, class_count, separation, seed, paths=None):
    """Return calibrated probabilities from one-hot vectors times `separation`, plus noise."""
    noise = np.random.default_rng(seed).normal(size=(len(labels), class_count))
    return create_predictions(
        labels, softmax(separation * (separation * np.eye(class_count)[labels] + noise), 1), paths
    )


def simulate_history(epochs, final_loss, validation_freq=1, search_seconds=0.0):
    records = []
    for number in range(1, epochs + 1):
        loss = final_loss + 0.4 / number
        accuracy = max(0.0, 1 - loss / 2)
        score = create_score(loss, accuracy) if number % validation_freq == 0 else None
        records.append(Epoch(number, loss + 0.1, accuracy, score, 3.0, search_seconds + 3 * number))
    return records


def simulate_search(name="scratch", trial_count=40, seed=0):
    """Return a search in which only the optimizer affects the loss."""
    rng = np.random.default_rng(seed)
    settings = create_settings(seed=seed, max_trials=trial_count)
    search = Search(name, settings, [Bracket([Rung(1, trial_count), Rung(9, 1)])], done=True)
    for number in range(trial_count):
        config = {
            "optimizer": str(rng.choice(["muon", "adamw"])),
            "learning_rate": float(10 ** rng.uniform(-4, -2)),
            "blocks": int(rng.integers(2, 6)),
            "flip": bool(rng.integers(2)),
        }
        if config["flip"]:
            config["dropout"] = float(rng.uniform(0, 0.5))
        loss = (0.2 if config["optimizer"] == "muon" else 0.35) + rng.normal(0, 0.03)
        epochs = 9 if loss < 0.18 else 3 if loss < 0.22 else 1
        summary = f"{config['blocks']} blocks from 32 filters, 96 px, {config['optimizer']}"
        trial = Trial(f"{number:04}", config, summary, 0, epochs, 0, state="completed")
        trial.history = simulate_history(epochs, loss, search_seconds=search.seconds)
        search.seconds += 3 * epochs
        search.trials[trial.id] = trial
    return search


def simulate_unfinished_search():
    failed = {"state": "failed", "failure": "[red]loss NaN"}
    trials = [
        Trial(
            "0000",
            {"a": 1},
            "[bold]wide",
            0,
            3,
            0,
            state="completed",
            history=simulate_history(3, 0.2),
        ),
        Trial("0001", {"a": 2}, "narrow", 0, 3, 0, state="running"),
        Trial("0002", {"a": 3}, "huge", 0, 3, 0, history=simulate_history(1, math.nan), **failed),
        Trial("0003", {"a": 4}, "huge", 0, 3, 0, **failed),
    ]
    settings = create_settings(max_trials=10, max_epochs=3)
    brackets = [Bracket([Rung(3, 10)])]
    return Search("scratch", settings, brackets, {trial.id: trial for trial in trials}, seconds=75)


def create_report(
    run_dir, predictions, classes=("cat", "dog"), names=None, searches=(), **overrides
):
    """Write a run directory with one model for each element of `predictions`."""
    models = []
    for number, model_predictions in enumerate(predictions):
        model = create_model_record(
            name=names[number] if names else f"model-{number + 1}",
            parameters=2_260_000 // (number + 1),
            validation=create_score(0.1 + number / 20, 0.98 - number / 50),
            path=f"models/{number}/model.keras",
            file_bytes=9_400_000 // (number + 1),
            seconds_per_image=0.0084 / (number + 1),
        )
        model_predictions.save(run_dir / model.predictions_path)
        models.append(model)
    labels = np.repeat(np.arange(len(classes)), 3)
    pixels = np.random.default_rng(0).integers(0, 256, (len(labels), 16, 16, 3), dtype="uint8")
    SampleImages(labels, pixels).save(run_dir / SAMPLES_FILE)
    test_counts = np.bincount(predictions[0].labels, minlength=len(classes)).tolist()
    fields = {
        "run_dir": run_dir,
        "data": {
            "classes": list(classes),
            "splits": {
                "train": dict.fromkeys(classes, 100),
                "validation": dict.fromkeys(classes, 50),
                "test": dict(zip(classes, test_counts, strict=True)),
            },
            "source": "/data/pets",
            "layout": "class directories",
            "made_splits": {"validation": "train"},
            "sizes": {side: {"min": 42, "median": 447, "max": 500} for side in ("width", "height")},
            "modes": {"RGB": 4998, "grey": 2},
            "formats": {"JPEG": 5000},
            **{key: [] for key in ("skipped", "duplicates", "conflicts", "bad_rows", "notes")},
            "unlabelled": 0,
        },
        "searches": list(searches),
        "models": models,
        "test_evaluation_count": 1,
        "seed": 0,
        "versions": {"catdog-tune": "0.1.0", "keras": "3.16.0"},
        "commands": ["catdog-tune scratch --max-trials 40", "catdog-tune report"],
        "objective": OBJECTIVE,
        "notices": [],
    }
    return Report(**fields | overrides)


def simulate_report(
    run_dir, classes=("cat", "dog"), separations=(3.2, 3.1, 2.2), image_count=2000, **options
):
    labels = np.arange(image_count) % len(classes)
    paths = options.pop("paths", None)
    predictions = [
        simulate_predictions(labels, len(classes), separation, seed, paths)
        for seed, separation in enumerate(separations)
    ]
    return create_report(run_dir, predictions, classes, **options)


def replace_summary_text(summary, name):
    models = [{**summary["models"][0], "name": name, "summary": name, "trained_on": name}]
    return {**summary, "models": models, "verdict": name, "findings": [name], "notes": [name]}

"""The report's sentences: the recommended model, how the others compare, and the caveats."""

from typing import Any

from results.formatting import (
    format_count,
    format_interval,
    format_list,
    format_p_value,
    format_percent,
)

type ModelSummary = dict[str, Any]  # an element of `models` in the report summary

MIN_COST_RATIO = 1.5  # a tied model is recommended if it is this many times faster or smaller
MIN_RELIABLE_TEST_SIZE = 100


def format_verdict(champion: ModelSummary, baseline: dict[str, Any]) -> str:
    test, comparison = champion["test"], champion["versus_baseline"]
    balanced_clause = ""
    if abs(test["accuracy"] - test["balanced_accuracy"]) >= 0.005:
        balanced_accuracy = format_percent(test["balanced_accuracy"])
        balanced_clause = f", with a balanced accuracy of {balanced_accuracy}"
    scores = (
        f"labels {format_percent(test['accuracy'])} of "
        f"{format_count(test['photos'], 'test image')} correctly "
        f"(95% interval {format_interval(test['accuracy_interval'])}%){balanced_clause}. "
        f"Always predicting the majority class, {baseline['class']}, scores "
        f"{format_percent(baseline['accuracy'])}."
    )
    if comparison["beats_baseline"]:
        return f"Take {champion['name']}: it {scores}"
    return (
        f"No model is recommended: the test cross-entropy of {champion['name']}, which ranks "
        "first, is not significantly below that of the class priors alone "
        f"({comparison['loss']:.3f} against {comparison['baseline_loss']:.3f}, "
        f"{format_p_value(comparison['p_value'])}). It {scores}"
    )


def format_findings(models: list[ModelSummary]) -> list[str]:
    """Describe how the champion, `models[0]`, compares with the other models."""
    champion, *others = models
    if not others:
        return ["It is the only model so far, so there is nothing to compare it with."]

    def select_models(outcome: str) -> list[ModelSummary]:
        return [model for model in others if model["versus_champion"]["outcome"] == outcome]

    sentences = []
    if better := select_models("better"):
        sentences.append(
            f"{_format_names(better)} scored significantly better on the test images. The "
            "champion is unchanged, because selecting on the test split would bias its test "
            "accuracy upward."
        )
    if worse := select_models("worse"):
        names = "every other model" if len(worse) == len(others) > 1 else _format_names(worse)
        sentences.append(f"It is significantly better than {names}.")
    if mixed := select_models("mixed"):
        sentences.append(
            f"Against {_format_names(mixed)}, accuracy and balanced accuracy disagree: "
            "use balanced accuracy if the small classes matter as much as the large."
        )
    if tied := select_models("tie"):
        sentences.append(
            f"It ties with {_format_names(tied)}: the difference on the test images is not "
            "significant."
        )
        sentences += _recommend_cheaper_model(champion, tied)
    return sentences


def _recommend_cheaper_model(champion: ModelSummary, tied: list[ModelSummary]) -> list[str]:
    def compute_ratio(model: ModelSummary, cost_key: str) -> float:
        return float(champion[cost_key] / model[cost_key]) if model[cost_key] else 1.0

    candidates = [model for model in tied if model["versus_baseline"]["beats_baseline"]]
    if not candidates or not champion["versus_baseline"]["beats_baseline"]:
        return []
    cheapest = max(
        candidates,
        key=lambda model: (
            compute_ratio(model, "seconds_per_photo") * compute_ratio(model, "file_bytes")
        ),
    )
    speed_ratio = compute_ratio(cheapest, "seconds_per_photo")
    size_ratio = compute_ratio(cheapest, "file_bytes")
    advantages = [
        f"{ratio:.1f}× {adjective}"
        for ratio, adjective in ((speed_ratio, "faster"), (size_ratio, "smaller"))
        if ratio >= MIN_COST_RATIO
    ]
    if not advantages or speed_ratio * size_ratio <= 1:
        return []
    return [f"If cost matters, {cheapest['name']} is {' and '.join(advantages)}."]


def format_caveats(champion: ModelSummary, test_evaluation_count: int) -> list[str]:
    """Describe what limits the reliability of the test metrics."""
    test = champion["test"]
    caveats = []
    if test["photos"] < MIN_RELIABLE_TEST_SIZE:
        caveats.append(
            f"With only {format_count(test['photos'], 'test image')} every metric is imprecise, "
            "and a tie can hide a large difference."
        )
    if untested_classes := [row["class"] for row in test["per_class"] if not row["photos"]]:
        caveats.append(
            f"There are no test images of {format_list(untested_classes)}, so balanced accuracy "
            "and ROC AUC cover the other classes only."
        )
    unpredicted_classes = [
        row["class"] for row in test["per_class"] if row["photos"] and row["precision"] is None
    ]
    if unpredicted_classes:
        names = format_list(unpredicted_classes, conjunction="or")
        caveats.append(f"The champion labelled no test image as {names}.")
    if test_evaluation_count > 1:
        caveats.append(
            f"New models were evaluated on the test split {test_evaluation_count} times. Choices "
            "based on those results bias the test metrics upward."
        )
    else:
        caveats.append(
            "Models were evaluated on the test split once, after the champion was chosen."
        )
    return caveats


def _format_names(models: list[ModelSummary]) -> str:
    return format_list([model["name"] for model in models])

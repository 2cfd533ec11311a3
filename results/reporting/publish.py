"""Builds the report summary and the HTML report from a run's records and test predictions."""

from typing import Any

import numpy as np

from results.baseline import compare_with_priors, summarize_majority_class
from results.calibration import compute_class_priors, reweight_probabilities
from results.files import write_bytes
from results.formatting import convert_to_strict_json
from results.html_report.render import render_report
from results.metrics import compute_accuracy_interval
from results.records import ModelRecord, Report
from results.reporting.advice import format_advice
from results.reporting.notices import format_licenses, format_notice, format_training
from results.reporting.status import summarize_screening
from results.reporting.verdict import format_caveats, format_findings, format_verdict
from results.reporting.weakest_class import (
    find_weakest_class,
    format_balanced_alternative,
    format_weakest_class,
)
from results.storage.predictions import Predictions
from results.task import create_task

HTML_REPORT_FILE = "report.html"


def publish_report(report: Report) -> dict[str, Any]:
    """Write report.html to the run directory, and return the summary for `report --json`."""
    predictions = [
        Predictions.load(report.run_dir / model.predictions_path) for model in report.models
    ]
    summary = summarize_report(report, predictions)
    html = render_report(report, summary, predictions)
    write_bytes(report.run_dir / HTML_REPORT_FILE, html.encode())
    return summary


def summarize_report(report: Report, model_predictions: list[Predictions]) -> dict[str, Any]:
    """Return the summary. `model_predictions` is in the order of `report.models`."""
    classes = report.data["classes"]
    task = create_task(len(classes), report.objective, compute_class_priors(report.data))
    priors = np.array(task.class_priors)
    # The baseline test is at the class priors, so that `--balanced` does not change its result.
    class_factors = priors if report.is_balanced else np.ones_like(priors)
    models = [
        {
            "rank": rank,
            **_summarize_model(model),
            "test": task.compute_test_metrics(predictions, classes),
            "versus_champion": (
                task.compare_predictions(predictions, model_predictions[0]) if rank > 1 else None
            ),
            "versus_baseline": compare_with_priors(
                reweight_probabilities(predictions.probabilities, class_factors),
                predictions.labels,
                priors,
            ),
        }
        for rank, (model, predictions) in enumerate(
            zip(report.models, model_predictions, strict=True), start=1
        )
    ]
    champion, predictions = models[0], model_predictions[0]
    class_metrics = champion["test"]["per_class"]
    baseline = summarize_majority_class(predictions.labels, priors, classes)
    findings = [*format_findings(models), *format_weakest_class(champion["test"])]
    if not report.is_balanced:
        findings += format_balanced_alternative(predictions, class_metrics, priors)
    return convert_to_strict_json(
        {
            "champion": champion["name"],
            "beats_baseline": champion["versus_baseline"]["beats_baseline"],
            "verdict": format_verdict(champion, baseline),
            "findings": findings,
            "advice": format_advice(report, champion, predictions),
            "notes": [
                *map(format_notice, report.notices),
                *format_caveats(champion, report.test_evaluation_count),
                *format_licenses(report.models),
            ],
            "baseline": baseline,
            "weakest_class": find_weakest_class(class_metrics),
            "objective": report.objective,
            "balanced": report.is_balanced,
            "classes": classes,
            "class_priors": task.class_priors,
            "test_looks": report.test_evaluation_count,
            "seed": report.seed,
            "screening": summarize_screening(report.searches),
            "models": models,
        }
    )


def _summarize_model(model: ModelRecord) -> dict[str, Any]:
    """Return the keys of a model's summary that do not depend on its test predictions."""
    score = model.validation
    return {
        "name": model.name,
        "space": model.space,
        "origin": model.origin,
        "summary": model.summary,
        "config": model.config,
        "path": model.path,
        "parameters": model.parameters,
        "input_size": model.input_size,
        "file_bytes": model.file_bytes,
        "seconds_per_photo": model.seconds_per_image,
        "training_seconds": model.training_seconds,
        "trained_on": format_training(model.training),
        "weights_licenses": model.weights_licenses,
        "val_photos": score.image_count,
        "val_loss": score.loss,
        "val_accuracy": score.accuracy,
        "val_accuracy_interval": compute_accuracy_interval(score.accuracy, score.image_count),
        "val_balanced_accuracy": score.balanced_accuracy,
    }

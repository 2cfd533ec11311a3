"""The sentences for the records that qualify a report."""

from results.records import ModelRecord, Notice, TrainingRecord

NOTICE_TEMPLATES = {
    "retraining_pending": "{name} is not retrained yet: run the command again.",
    "retraining_failed": "{name} is left out, as its retraining failed: {reason}",
    "retraining_deferred": "{name} has to wait for a report with more time.",
    "search_images_limited": (
        "To fit its first time budget, the {name} search uses {train_count:,} training and "
        "{validation_count:,} validation images. Add --restart to search with more."
    ),
    "search_unfinished": (
        "The {name} search is unfinished, with {started_count:,} of {trial_count:,} trials "
        "started: its models are the best so far."
    ),
    "partition_untrained": "No {name} trial has trained yet.",
    "winners_unregistered": "The winners of {name} are not here until you run report.",
    "preset_unfinished": "{name} is unfinished. Its train command resumes it.",
}


def format_notice(notice: Notice) -> str:
    return NOTICE_TEMPLATES[notice.kind].format(name=notice.name, **notice.values)


def format_licenses(models: list[ModelRecord]) -> list[str]:
    licenses = {title: name for model in models for title, name in model.weights_licenses.items()}
    entries = ", ".join(f"{title} ({name})" for title, name in licenses.items())
    return [f"Pretrained weights and their licences: {entries}."] if licenses else []


def format_training(training: TrainingRecord) -> str:
    if training.method == "preset":
        return (
            f"Trained on the {training.image_count:,} training images, and calibrated on the "
            "validation images."
        )
    if training.method == "cross_validated":
        return (
            f"Fitted on {training.image_count:,} training and validation images, and calibrated on "
            f"out-of-fold predictions for {training.calibration_image_count:,} of them. "
            "The validation score is its trial's, which trained on no "
            "validation image."
        )
    if training.method == "trial":
        reason = "the time budget left too little time to retrain it"
        if training.retraining_failure:
            reason = f"its retraining failed ({training.retraining_failure.rstrip('.')})"
        return f"As the search left it, trained on the training split only: {reason}."
    shortened = ", on a schedule shortened to the time budget" if training.is_shortened else ""
    return (
        f"Retrained on {training.image_count:,} images{shortened}, and calibrated on "
        f"{training.calibration_image_count:,} held-out validation images. The validation score is "
        "that of its search trial, which trained on the training split only."
    )

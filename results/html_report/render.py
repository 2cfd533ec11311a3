"""Renders the report's Jinja templates."""

import shlex
from pathlib import PurePath
from typing import Any

import jinja2
import matplotlib.style
from markupsafe import Markup

from results import formatting
from results.html_report.charts import MATPLOTLIB_STYLE
from results.html_report.data_section import build_data_context
from results.html_report.model_section import build_model_context, compute_accuracy_ticks
from results.html_report.search_section import build_search_context
from results.records import Report
from results.reporting.importance import MIN_TRIAL_COUNT
from results.reporting.leaderboard import format_footnotes
from results.storage.predictions import SAMPLES_FILE, Predictions, SampleImages

MAX_HEADING_CLASS_COUNT = 4


def render_report(report: Report, summary: dict[str, Any], predictions: list[Predictions]) -> str:
    """Return the HTML. `predictions` is in the order of `report.models`."""
    with matplotlib.style.context(["default", MATPLOTLIB_STYLE]):
        models = list(
            map(build_model_context, summary["models"], report.models, predictions, strict=True)
        )
        searches = [build_search_context(search) for search in report.searches]
    template = _create_environment().get_template("report.html")
    return template.render(
        report=report,
        heading=_format_heading(report),
        summary=summary,
        models=models,
        searches=searches,
        data=build_data_context(report.data, SampleImages.load(report.run_dir / SAMPLES_FILE)),
        ticks=compute_accuracy_ticks(summary["models"]),
        footnotes=format_footnotes(summary),
        run_dir=str(report.run_dir),
        min_trial_count=MIN_TRIAL_COUNT,
    )


def _format_heading(report: Report) -> str:
    """Name the task: the data set, and its classes or their number."""
    classes, dataset_name = report.data["classes"], PurePath(report.data["source"]).name
    if len(classes) > MAX_HEADING_CLASS_COUNT:
        return f"Classifying {dataset_name} into {len(classes):,} classes"
    names = formatting.format_list(classes, MAX_HEADING_CLASS_COUNT, conjunction="or")
    return f"Classifying {dataset_name} as {names}"


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("results.html_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_value,
    )
    environment.filters.update(
        format_percent=formatting.format_percent,
        format_interval=formatting.format_interval,
        format_decimal=formatting.format_decimal,
        format_hyperparameter_value=formatting.format_hyperparameter_value,
        format_count=formatting.format_count,
        format_integer="{:,}".format,
        quote_argument=shlex.quote,
    )
    return environment


def _escape_value(value: object) -> object:
    """Escape control characters and undecodable bytes, which a file name can contain."""
    return value if isinstance(value, Markup) else formatting.escape_control_characters(value)

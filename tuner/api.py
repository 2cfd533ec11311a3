"""What the commands do, as functions. Each imports its heavy dependencies when it is called."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from results.errors import InputError
from results.reporting.status import summarize_status
from results.storage.run_directory import RunDirectory
from search_spaces.allowed_values import normalize_allowed_values
from search_spaces.source import (
    BUILT_IN_SPACES,
    SpaceSource,
    resolve_backbone_option,
    resolve_space,
)
from tuner.runtime.deadline import Deadline
from tuner.search.options import SearchOptions, validate_counts
from tuner.selection.stored_report import (
    is_report_up_to_date,
    read_summary,
    validate_balanced_option,
)
from tuner.training.session import RunConfig, open_session

if TYPE_CHECKING:
    from search_spaces.space import Space

DEFAULT_RUN_DIR = "runs/default"


class DataKeywords(TypedDict, total=False):
    """How to read a data set. Each is the command-line option of the same name."""

    class_names: Sequence[str] | None
    labels_from: str | None
    label_column: str | None
    class_level: int | None
    near_copies: str | None


class RunKeywords(DataKeywords, total=False):
    """What every training function takes. Each is the command-line option of the same name."""

    data: str | Path | None
    run_dir: str | Path
    workers: int | None
    ray: str | None
    time_budget: str | float | None  # seconds, or text such as "20m"


def search(
    space: Any,
    *,
    max_trials: int | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    backbone: str | Path | Sequence[str | Path] | None = None,
    narrow: Mapping[str, Any] | None = None,
    restart: bool = False,
    **options: Unpack[RunKeywords],
) -> dict[str, Any]:
    """Run or resume a search, and return its part of `status`.

    `space` is "scratch", "transfer", "FILE.py:NAME", a HyperModel or a build function. `narrow`
    gives a hyperparameter one value or a list of them. An omitted option keeps its stored value.
    """
    name, code = resolve_space(space)
    allowed_values = normalize_allowed_values(narrow or {})
    backbones = resolve_backbone_option(name, backbone)
    requested = SearchOptions(name, code, max_trials, max_epochs, seed, allowed_values, backbones)
    config = create_run_config(options, seed)
    with open_session(
        config, [config.run.get_search_directory(name)] if restart else []
    ) as session:
        from tuner.search.driver import run_search

        run_search(session, requested)
    return dict(status(config.run.path)["searches"][name])


def report(
    *,
    top: int | None = None,
    epochs: int | None = None,
    balanced: bool | None = None,
    **options: Unpack[RunKeywords],
) -> dict[str, Any]:
    """Retrain the winners, score them on the test split, and return what `report --json` prints.

    With `balanced`, every class counts equally in the labels. An omitted option keeps its value.
    """
    validate_counts(top=top, epochs=epochs)
    config = create_run_config(options)
    config.run.validate_exists()
    validate_balanced_option(config.run, balanced)
    if not is_report_up_to_date(config, top, epochs, balanced):
        with open_session(config) as session:
            from tuner.selection.report import update_report

            update_report(session, top, epochs, balanced)
    return read_summary(config.run)


def auto(
    *,
    max_trials: int | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    backbone: str | Path | Sequence[str | Path] | None = None,
    top: int | None = None,
    epochs: int | None = None,
    balanced: bool | None = None,
    restart: bool = False,
    **options: Unpack[RunKeywords],
) -> dict[str, Any]:
    """Search both built-in spaces, then `report`."""
    validate_counts(top=top, epochs=epochs)
    backbones = resolve_backbone_option("transfer", backbone)
    searches = [
        SearchOptions("scratch", None, max_trials, max_epochs, seed),
        SearchOptions("transfer", None, max_trials, max_epochs, seed, backbones=backbones),
    ]
    return search_and_report(
        create_run_config(options, seed), searches, top, epochs, restart, balanced
    )


def search_and_report(
    config: RunConfig,
    searches: list[SearchOptions],
    top: int | None,
    epochs: int | None,
    restart: bool,
    balanced: bool | None = None,
) -> dict[str, Any]:
    directories = [config.run.get_search_directory(each.space) for each in searches]
    with open_session(config, directories if restart else []) as session:
        from tuner.search.driver import run_search
        from tuner.search.planning import fetch_search_weights
        from tuner.selection.report import update_report

        validate_balanced_option(session.run, balanced)
        for requested in searches:
            fetch_search_weights(session, requested)
        for index, requested in enumerate(searches):
            run_search(replace(session, planner=session.planner.allot_search(index)), requested)
        if not is_report_up_to_date(config, top, epochs, balanced):
            update_report(session, top, epochs, balanced)
    return read_summary(config.run)


def train(
    preset: str | dict[str, Any],
    *,
    overrides: Mapping[str, Any] | None = None,
    name: str | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    restart: bool = False,
    **options: Unpack[RunKeywords],
) -> dict[str, Any]:
    """Train a preset or a trial's configuration, and return the leaderboard with it added."""
    from search_spaces.recipes import read_recipe

    validate_counts(max_epochs=max_epochs)
    if options.get("time_budget") is not None:
        raise InputError("A preset trains in full, with no time_budget. Shorten it by max_epochs.")
    recipe = read_recipe(preset, dict(overrides or {}), name)
    config = create_run_config(options, seed)
    run = config.run
    restarted = [run.get_preset_directory(recipe.name)] if restart else []
    # Feature extraction uses many workers. A lone network is faster on one with every core.
    with open_session(config, restarted, None if recipe.uses_backbone else 1) as session:
        from tuner.selection.presets import train_preset
        from tuner.selection.report import report_presets

        train_preset(session, recipe, seed, max_epochs)
        flags = {"--seed": seed, "--max-epochs": max_epochs}
        arguments = recipe.arguments + [f"{k}={v}" for k, v in flags.items() if v is not None]
        run.update_settings(
            preset_arguments=run.settings.preset_arguments | {recipe.name: arguments}
        )
        report_presets(session)
    return read_summary(run)


def status(run_dir: str | Path = DEFAULT_RUN_DIR) -> dict[str, Any]:
    """Return what `status --json` prints. Also works while a search runs."""
    run = RunDirectory(run_dir)
    run.validate_exists()
    return summarize_status(run.read_searches())


def inspect(data: str | Path, *, seed: int = 0, **options: Unpack[DataKeywords]) -> dict[str, Any]:
    """Return what `inspect --json` prints: a data set's contents and its problems."""
    from tuner.data.dataset import DataOptions, load_dataset

    keywords: dict[str, Any] = dict(options)
    return load_dataset(Path(data).expanduser(), DataOptions(**keywords), seed).get_summary()


def space(name: str, classes: int = 2) -> Space:
    """Return the "scratch" or "transfer" space, as a HyperModel for any KerasTuner tuner."""
    from results.task import create_task

    if name not in BUILT_IN_SPACES:
        raise InputError(f"The built-in spaces are {' and '.join(BUILT_IN_SPACES)}, not {name!r}.")
    hypermodel = SpaceSource(name, create_task(classes)).create_space()
    hypermodel.is_for_stock_tuner = True
    return hypermodel


def create_run_config(options: RunKeywords, seed: int | None = None) -> RunConfig:
    if unknown_names := set(options) - set(RunKeywords.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    validate_counts(workers=options.get("workers"))
    if seed is not None and seed < 0:
        raise InputError(f"--seed is a whole number from 0 up, not {seed}.")
    data = options.get("data")
    return RunConfig(
        RunDirectory(Path(options.get("run_dir", DEFAULT_RUN_DIR)).expanduser()),
        Path(data).expanduser() if data else None,
        {name: options.get(name) for name in DataKeywords.__annotations__},
        seed,
        options.get("workers"),
        options.get("ray"),
        Deadline.from_budget(options.get("time_budget")),
    )

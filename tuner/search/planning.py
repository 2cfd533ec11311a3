"""Turns a command's options, and those that its search has stored, into brackets."""

import json
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from results.errors import InputError
from results.files import write_bytes
from results.formatting import format_count, format_list
from results.records import AllowedValues, Bracket, Notice, Search, SearchSettings
from results.storage.search_log import BracketsPlanned, SearchLog
from results.task import create_task
from search_spaces.allowed_values import validate_names
from search_spaces.backbones import BACKBONES, decode_backbone, encode_backbone
from search_spaces.candidates import list_hyperparameters
from search_spaces.custom.code import UserCode
from search_spaces.source import SpaceSource
from search_spaces.space import Partition
from tuner.runtime.events import SpaceExhausted, emit_event
from tuner.search.brackets import compute_bracket_sizes, create_rungs
from tuner.search.options import SearchOptions
from tuner.search.oracle import list_batches
from tuner.search.proposer import RandomProposer
from tuner.search.screening import list_candidates, screen_backbones
from tuner.training.session import Session
from tuner.training.subsets import MAX_SEARCH_IMAGES

DEFAULT_MAX_TRIALS = 40
CODE_FILE = "space.source"


def read_space_source(log: SearchLog) -> SpaceSource:
    reference = log.search.settings.code
    code = UserCode((log.directory / CODE_FILE).read_bytes(), reference) if reference else None
    return _create_space_source(log.search.settings, code)


def fetch_search_weights(session: Session, options: SearchOptions) -> None:
    """Lets missing weights stop a command at its start, and not after another search."""
    if not SearchLog(session.run.get_search_directory(options.space)).has_search:
        settings = _add_backbones(_create_settings(session, options), options)
        space = _create_space_source(settings, options.code).load_space()
        list_candidates(session, space, _get_allowed_values(settings))


def find_image_limit_notice(search: Search, train_image_count: int) -> Notice | None:
    limit = search.settings.max_image_count
    if limit >= min(train_image_count, MAX_SEARCH_IMAGES[search.settings.device_kind]):
        return None
    counts = {"train_count": limit, "validation_count": limit // 2}
    return Notice("search_images_limited", search.name, counts)


def plan_search(session: Session, log: SearchLog, options: SearchOptions) -> RandomProposer:
    """Start the search, or validate `options` against it and extend it if they request that.

    Returns a proposer that has a candidate for each trial that is still to be proposed.
    """
    if log.has_search:
        _validate_unchanged(log.search, options)
        if notice := find_image_limit_notice(log.search, len(session.dataset.train)):
            emit_event(notice)
        search, code = log.search, read_space_source(log).code
    else:
        search, code = Search(options.space, _create_settings(session, options)), options.code
    stored = search.settings
    max_trials = options.max_trials or stored.max_trials or DEFAULT_MAX_TRIALS
    settings = replace(_add_backbones(stored, options), max_trials=max_trials)
    source = _create_space_source(settings, code)
    proposer, space = RandomProposer(source, stored.seed, session.pool), source.load_space()
    if max_trials > stored.max_trials:
        screening, allowed_values = search.screening, _get_allowed_values(settings)
        if not screening or settings.backbone != stored.backbone:
            screening = screen_backbones(session, space, allowed_values)
            names = {score.backbone for score in screening}
            earlier = [
                each for each in search.screening if screening and each.backbone not in names
            ]
            screening += [replace(score, is_selected=False) for score in earlier]
        partitions = space.get_partitions(allowed_values, screening)
        brackets = _create_brackets(search, settings, partitions, proposer)
        if not log.has_search:
            (first,) = proposer.prepare_candidates(brackets[0].allowed_values, 1, [])
            limit = session.planner.count_search_images(space.get_input(first.config))
            settings = replace(settings, max_image_count=min(settings.max_image_count, limit))
            if code:
                write_bytes(log.directory / CODE_FILE, code.content)
        log.record_event(BracketsPlanned(settings, brackets, screening))
    else:
        _validate_backbones_are_searched(search, options)
    configs = [trial.config for trial in log.search.trials.values()]
    for key, count in _count_unproposed_trials(log.search).items():
        proposer.prepare_candidates(json.loads(key), count, configs)
    return proposer


def _create_space_source(settings: SearchSettings, code: UserCode | None) -> SpaceSource:
    task = create_task(settings.class_count, settings.objective, settings.class_priors)
    backbones = (*BACKBONES.values(), *map(decode_backbone, settings.custom_backbones.values()))
    return SpaceSource(settings.space, task, settings.device_kind, code, backbones)


def _add_backbones(settings: SearchSettings, options: SearchOptions) -> SearchSettings:
    names = ",".join(backbone.name for backbone in options.backbones)
    custom = {b.name: encode_backbone(b) for b in options.backbones if b.name not in BACKBONES}
    return replace(
        settings,
        backbone=names or settings.backbone,
        custom_backbones=custom | settings.custom_backbones,  # a name keeps its first revision
    )


def _get_allowed_values(settings: SearchSettings) -> AllowedValues:
    names = {"backbone": settings.backbone.split(",")} if settings.backbone else {}
    return settings.allowed_values | names


def _create_settings(session: Session, options: SearchOptions) -> SearchSettings:
    hardware = session.pool.hardware
    source = SpaceSource(options.space, session.task, hardware.kind, options.code)
    space = source.load_space()
    if not source.code:
        names = (hp.name for hp in list_hyperparameters(space))
        validate_names(options.allowed_values, names, f"The {source.name} space")
    max_epochs = options.max_epochs or space.max_epochs
    return SearchSettings(
        space=source.name,
        class_count=source.task.class_count,
        device_kind=source.device_kind,
        seed=session.run.settings.seed if options.seed is None else options.seed,
        max_epochs=max_epochs,
        retraining_epochs=space.get_retraining_epochs(max_epochs, hardware.has_half_precision),
        winner_count=space.winner_count,
        max_image_count=MAX_SEARCH_IMAGES[source.device_kind],
        allowed_values=options.allowed_values,
        backbone=None,
        code=options.code.reference if options.code else None,
        max_trials=0,
        objective=source.task.objective,
        class_priors=source.task.class_priors,
    )


def _create_brackets(
    search: Search, settings: SearchSettings, partitions: list[Partition], proposer: RandomProposer
) -> list[Bracket]:
    """Return the brackets that bring `search` to `settings.max_trials`, or exhaust the space."""
    if not partitions:
        raise InputError(
            f"No {search.name} configuration satisfies --set "
            f"{_format_allowed_values(settings.allowed_values)}. `catdog-tune spaces` lists the "
            "conditions of each."
        )
    configs = [trial.config for trial in search.trials.values()]
    unproposed_counts = _count_unproposed_trials(search)
    missing_count = settings.max_trials - search.planned_trial_count
    brackets: list[Bracket] = []
    for partition in reversed(partitions):
        planned_count = unproposed_counts[json.dumps(partition.allowed_values, sort_keys=True)]
        count = planned_count + round(missing_count * partition.trial_fraction)
        candidates = proposer.prepare_candidates(partition.allowed_values, count, configs)
        new_count = len(candidates) - planned_count
        missing_count -= new_count
        max_epochs = settings.max_epochs if partition.trains_by_epochs else 1
        brackets[:0] = [
            Bracket(create_rungs(size, max_epochs), partition.allowed_values, partition.name)
            for size in compute_bracket_sizes(new_count)
        ]
    if missing_count:
        emit_event(SpaceExhausted(settings.max_trials - missing_count))
    return brackets


def _count_unproposed_trials(search: Search) -> Counter[str]:
    """Count them by their bracket's allowed values, as JSON."""
    counts = Counter[str]()
    for batch in list_batches(search):
        if batch.trial_indices.start >= len(search.trials):
            key = json.dumps(batch.bracket.allowed_values, sort_keys=True)
            counts[key] += len(batch.trial_indices)
    return counts


def _validate_unchanged(search: Search, options: SearchOptions) -> None:
    stored, changes = search.settings, []
    for name in ("seed", "max_epochs"):
        requested = getattr(options, name)
        if requested not in (None, getattr(stored, name)):
            option = name.replace("_", "-")
            changes.append(f"--{option} was {getattr(stored, name)} and is now {requested}")
    if options.allowed_values and options.allowed_values != stored.allowed_values:
        before, now = (_format_allowed_values(each.allowed_values) for each in (stored, options))
        changes.append(f"--set was {before} and is now {now}")
    if options.code and stored.code and options.code.reference.code_hash != stored.code.code_hash:
        changes.append(
            f"the space's code in {Path(options.code.reference.origin).name} has changed"
        )
    if changes:
        raise InputError(
            f"The {search.name} search cannot resume: {'; '.join(changes)}. Undo that, add "
            "--restart to start again, or use another --run-dir."
        )


def _validate_backbones_are_searched(search: Search, options: SearchOptions) -> None:
    searched = {bracket.partition for bracket in search.brackets}
    searched |= set((search.settings.backbone or "").split(","))
    if missing := [each.name for each in options.backbones if each.name not in searched]:
        raise InputError(
            f"None of this search's {format_count(search.planned_trial_count, 'trial')} is of "
            f"{format_list(missing)}. Raise --max-trials above {search.settings.max_trials} to add "
            "such trials."
        )


def _format_allowed_values(allowed_values: AllowedValues) -> str:
    parts = [f"{name}={','.join(map(str, values))}" for name, values in allowed_values.items()]
    return " ".join(parts) or "absent"

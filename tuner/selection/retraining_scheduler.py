"""Retrains and saves all selected trials and their ensembles, on all workers."""

from collections.abc import Sequence
from functools import partial

from results.errors import CatdogError, RetryableError, get_error_details
from results.records import Notice
from tuner.runtime.events import Progress, RetrainingDetail, track_progress
from tuner.search.planning import read_space_source
from tuner.selection.linear_retraining import LinearRetraining
from tuner.selection.retraining import Retraining
from tuner.selection.saving import save_ensemble
from tuner.selection.selected_trials import Ensemble, SelectedTrial
from tuner.training.inputs import InputLoader
from tuner.training.session import Session
from tuner.workers.scheduler import Coroutine, Scheduler


def _choose_retraining_class(selected: SelectedTrial) -> type[Retraining]:
    solver = read_space_source(selected.log).load_space().get_linear_solver(selected.trial.config)
    return LinearRetraining if solver else Retraining


class RetrainingScheduler:
    def __init__(
        self,
        session: Session,
        selected: Sequence[SelectedTrial],
        ensembles: Sequence[Ensemble] = (),
    ) -> None:
        self._session, self._planner = session, session.planner
        self._scheduler = Scheduler(session.pool)
        self._inputs = InputLoader(session.dataset, self._scheduler)
        self._ensembles = [each for each in ensembles if not each.directory.is_final]
        members = [member for ensemble in self._ensembles for member in ensemble.members]
        candidates = [
            _choose_retraining_class(each)(session, self._inputs, each, each in members)
            for each in sorted(selected, key=lambda each: each.score.loss)
            if not each.directory.is_final
        ]
        self._notices: list[Notice] = []
        self._retrainings: list[Retraining] = []
        reservations = self._planner.reserve_models([each.cost for each in candidates])
        for retraining, is_reserved in zip(candidates, reservations, strict=True):
            if is_reserved:
                self._retrainings.append(retraining)
            else:
                self._notices.append(Notice("retraining_deferred", retraining.selected.name))
        # Longest first keeps all workers busy, but under a budget would starve the others.
        self._unstarted = sorted(
            self._retrainings, key=self._estimate_seconds, reverse=not self._planner.has_budget
        )

    def save_models(self) -> list[Notice]:
        """Return a notice for each model that is missing or provisional afterwards."""
        # Features first: an epoch-by-epoch training would keep the workers from them.
        for retraining in self._retrainings:
            self._scheduler.add(retraining.prepare_inputs())
            with track_progress(f"preparing {retraining.selected.name}", None) as progress:
                self._scheduler.run(partial(self._poll_extraction, progress))
        self._run_retrainings()
        for ensemble in self._ensembles:
            if all(member.directory.is_saved for member in ensemble.members):
                self._scheduler.add(save_ensemble(self._session, self._inputs, ensemble))
        self._scheduler.run()
        return self._notices + [
            Notice("retraining_pending", selected.name)
            for selected in (retraining.selected for retraining in self._retrainings)
            if selected.directory.is_saved and not selected.directory.is_final
        ]

    def _run_retrainings(self) -> None:
        worker_count = self._planner.choose_worker_count([each.cost for each in self._retrainings])
        if worker_count < self._session.pool.size:
            self._session.pool.resize(worker_count)
        for retraining in self._unstarted:
            self._scheduler.add(self._run_retraining(retraining))
        total_seconds = sum(map(self._estimate_seconds, self._retrainings))
        with track_progress("retraining", total_seconds, self._sum_completed_seconds()) as progress:
            self._scheduler.run(partial(self._poll_retrainings, progress))

    def _run_retraining(self, retraining: Retraining) -> Coroutine[None]:
        self._unstarted.remove(retraining)
        costs = [each.cost for each in (retraining, *self._unstarted)]
        deadline = self._planner.allot_retraining(costs, len(self._retrainings))
        try:
            yield from retraining.retrain_and_save(deadline)
        except RetryableError:
            raise
        except CatdogError as error:
            name = retraining.selected.name
            self._session.run.log_failure(f"retraining {name}", get_error_details(error))
            self._notices.append(Notice("retraining_failed", name, {"reason": str(error)}))

    def _poll_extraction(self, progress: Progress) -> bool:
        if detail := self._inputs.features.get_progress():
            progress.total = detail.image_count
            progress.update(detail.completed_count)
        return False

    def _poll_retrainings(self, progress: Progress) -> bool:
        epoch_counts = {
            each.selected.name: len(each.state.history)
            for each in self._retrainings
            if 0 < each.state.progress < 1
        }
        progress.update(self._sum_completed_seconds(), RetrainingDetail(epoch_counts))
        return False

    def _estimate_seconds(self, retraining: Retraining) -> float:
        return self._planner.estimate_training_seconds(retraining.cost)

    def _sum_completed_seconds(self) -> float:
        return sum(self._estimate_seconds(r) * r.completed_fraction for r in self._retrainings)

"""Chooses the configurations of a batch of trials."""

import json
from dataclasses import dataclass
from typing import Protocol

from results.errors import CatdogError
from results.records import AllowedValues, Bracket, Config, Proposal, Search
from search_spaces.candidates import CandidateRequest, generate_candidates
from search_spaces.source import SpaceSource
from tuner.workers.pool import Pool
from tuner.workers.tasks import WorkerTask


@dataclass(frozen=True)
class Observation:
    config: Config
    loss: float  # at the end of a rung with the same resource as the batch's first


class Proposer(Protocol):
    def propose_batch(
        self, search: Search, bracket: Bracket, count: int, observations: list[Observation]
    ) -> list[Proposal]:
        """Return `count` new configurations, as a function of the arguments and the seed."""


class RandomProposer:
    """Proposes the space's candidates in the order that the seed gives them."""

    def __init__(self, source: SpaceSource, seed: int, pool: Pool) -> None:
        self._source, self._seed, self._pool = source, seed, pool
        self._candidates: dict[str, list[Proposal]] = {}  # not yet proposed, by allowed values

    def prepare_candidates(
        self, allowed_values: AllowedValues, count: int, proposed_configs: list[Config]
    ) -> list[Proposal]:
        """Return the next `count` candidates, or fewer if the space is exhausted.

        Call while the pool is idle: a custom space builds models, which only workers may do.
        """
        key = json.dumps(allowed_values, sort_keys=True)
        if len(self._candidates.setdefault(key, [])) < count:
            request = CandidateRequest(
                self._source, self._seed, count, allowed_values, proposed_configs
            )
            task = WorkerTask("search_spaces.candidates:generate_candidates", request)
            self._candidates[key] = (
                self._pool.call(task) if self._source.code else generate_candidates(request)
            )
        return self._candidates[key][:count]

    def list_pending_configs(self) -> list[Config]:
        return [each.config for candidates in self._candidates.values() for each in candidates]

    def propose_batch(
        self, search: Search, bracket: Bracket, count: int, observations: list[Observation]
    ) -> list[Proposal]:
        candidates = self._candidates[json.dumps(bracket.allowed_values, sort_keys=True)]
        if len(candidates) < count:
            raise CatdogError(
                f"The {search.name} space now has fewer configurations than when the search was "
                "planned. Restore its code, or add --restart."
            )
        batch, candidates[:] = candidates[:count], candidates[count:]
        return batch

"""Fits every target under the chosen settings, in blocks that threads or other machines can share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from netlaw._infer.record import Record
from netlaw._reconstruct.allowed import Allowed
from netlaw._reconstruct.sources import Settings, Sources
from netlaw._reconstruct.target import Evidence, Target, fit_targets
from netlaw._reconstruct.windows import by_node
from netlaw._runtime.threads import parallel_map
from netlaw._runtime.workers import Workers

type Job = tuple[int, int]  # A target: its node and variable.
type TargetModel = dict[str, Any]  # As `local_linear_predictor` takes it.
type Findings = tuple[list[dict[Job, Evidence]], dict[Job, TargetModel]]  # The evidence by stage, and the last models.
_SEED = 4.5  # The -log p above which a source goes on to the next stage, chosen or not.
_BLOCK_BYTES = 1 << 27


@dataclass(frozen=True)
class Survey:
    """Each stage starts from the sources of the one before. Stage `judge` tests them, and later ones keep them."""

    record: Record
    allowed: Allowed
    stages: tuple[Settings, ...]
    judge: int
    most: int | None  # Sources kept for each target.
    _sources: list[Sources] = field(default_factory=list)
    _lock: Any = field(default_factory=Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Survey, (self.record, self.allowed, self.stages, self.judge, self.most)

    def run(self, workers: Workers, report: Callable[[float], None]) -> Findings:
        live = by_node(self.record.held).any(2) & self.allowed.judged[:, None]
        jobs = [(node, variable) for node, variable in np.argwhere(live).tolist()]
        each = max(8 * self.record.states.shape[2] * (self.stages[-1].pieces + 40), 10 * self.record.size)
        size = max(1, min(max(8, len(jobs) // 32), _BLOCK_BYTES // each))
        blocks = [jobs[first : first + size] for first in range(0, len(jobs), size)]
        evidence: list[dict[Job, Evidence]] = [{} for _ in self.stages]
        models: dict[Job, TargetModel] = {}
        for found, fitted in workers.map(Survey.block, self, blocks, report):
            for stage, part in zip(evidence, found, strict=True):
                stage |= {(node, variable): Evidence(*parts) for (node, variable), parts in part}
            models |= {(model["node"], model["variable"]): model for model in fitted}
        self._sources.clear()
        return evidence, models

    def block(self, jobs: list[Job], threads: int) -> tuple[list[list], list[TargetModel]]:
        """The findings as plain lists, which a checkpoint can hold."""
        found: list[dict[Job, Evidence]] = [{} for _ in self.stages]
        models: dict[Job, TargetModel] = {}
        seeds: dict[Job, list[int]] = {}

        def start(sources: Sources, job: Job) -> Target:
            target = Target(sources, *job, self.allowed(job[0]))
            target.start_from(seeds.get(job, []))
            return target

        for stage, sources in enumerate(self._prepared(threads)):
            started = parallel_map(partial(start, sources), jobs, threads)
            targets = [target for target in started if target.usable and len(target.allowed)]
            fit_targets(targets, threads, fixed_sources=stage > self.judge)
            results = parallel_map(
                partial(Target.evidence, most=self.most, tested=stage == self.judge), targets, threads
            )
            for target, result in zip(targets, results, strict=True):
                job = target.node, target.variable
                found[stage][job] = result
                seeds[job] = sorted({*target.chosen, *result.sources[result.neg_log_p > _SEED].tolist()})
                models[job] = vars(target.model) | {
                    "node": target.node,
                    "variable": target.variable,
                    "coefficients": target.coefficients,
                    "sources": np.array(target.chosen, int),
                    "coupling": target.coupling,
                }
        return [list(stage.items()) for stage in found], [models[job] for job in found[-1]]

    def _prepared(self, threads: int) -> list[Sources]:
        with self._lock:
            if not self._sources:
                stages = [Sources(self.record, settings, self.allowed.judged, threads) for settings in self.stages]
                _ = [sources.columns for sources in stages]
                self._sources.extend(stages)
        return self._sources

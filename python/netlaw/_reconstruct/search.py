"""Chooses the default estimator's settings by validation on held-out stretches of a few targets.

For each window, the own model is the one that predicts best. Among windows, the best predictor
is not the best witness: a long window foresees a node's input from the node's own past. So the
window grows only while sources still add to the held-out likelihood.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import norm

from netlaw._infer.record import Record
from netlaw._reconstruct.allowed import Allowed
from netlaw._reconstruct.drive import Drive, share_a_pattern, tones_in
from netlaw._reconstruct.nuisance import Nuisances
from netlaw._reconstruct.sources import SHARP_WINDOW, Settings, Sources
from netlaw._reconstruct.target import Target, fit_targets
from netlaw._reconstruct.validation import Trial, difference, improves, losses_of
from netlaw._reconstruct.windows import by_node, spread
from netlaw._runtime.log import log
from netlaw._runtime.threads import parallel_map

_WINDOWS = (1, 2, 3, 4, 6, 12, 24, 48)
_PIECES = (1, 4, 8, 16, 32)
_KNOTS = (14, 22)
_STRETCHES = 20
_LONGEST = 20_000  # Samples of a trace on which settings are chosen.
_MOST_SEARCHED = 10**8  # Node-samples. A trial takes up to 40 bytes for each.
_PROBED_SAMPLES = 80_000
_LONGEST_DELAY = 64
_PATIENCE = 12
_FORM_PROBES = 12
_AMPLE_GAIN = 0.15
_LEAP = 6.0  # A window that the next one beats by this much does not embed the node at all.
_NEAR, _NEAR_SAMPLES = 0.5, 500  # In the loss of a sample, and of a trace.
_REFERENCES = 32
_NONE = np.zeros(0, int)


def _supersedes(shorter: Trial, longer: Trial) -> bool:
    lead = difference(shorter.losses, longer.losses)[0]
    if lead > _LEAP and longer.settings.window == shorter.settings.window + 1:
        return True
    # With noise, sources that only stand in for the target's own past lose to more of that past.
    if not shorter.noiseless and improves(shorter.losses, longer.losses):
        return True
    if shorter.gain > max(1, lead):  # The links are plain already, and a longer window costs time.
        return False
    if longer.gain > 1.3 * shorter.gain:
        return improves(shorter.losses, longer.losses, -1.0)
    return longer.gain > min(0.3 * shorter.gain, _AMPLE_GAIN) and improves(shorter.losses, longer.losses, 1.0)


class Search:
    def __init__(
        self,
        record: Record,
        nuisances: Nuisances,
        allowed: Allowed,
        seed: int,
        threads: int,
        report: Callable[[float], None],
    ) -> None:
        self._report = report
        self._whole = record, nuisances
        most = min(_LONGEST * record.size, _MOST_SEARCHED)
        record = replace(record, times=np.arange(record.states.shape[2])).thinned(most, _STRETCHES)
        self._kept = record.clock.astype(int)
        nuisances = Nuisances(nuisances.inputs[..., self._kept], tuple(record.ends))
        self._record = record
        self._judged = allowed.judged
        self._allowed = allowed
        self._threads = threads
        (_, variables, length) = by_node(record.states).shape
        nodes = allowed.targets
        everyone = (nodes[:, None] * variables + np.arange(variables)).ravel()
        everyone = everyone[by_node(record.held).any(2).ravel()[everyone]]
        count = int(np.clip(_PROBED_SAMPLES // length, 6, 32))
        shuffled = np.random.default_rng(seed).permutation(everyone)[: max(count, _FORM_PROBES)]
        self._form_probes = [divmod(int(k), variables) for k in shuffled]
        self.probes = self._form_probes[:count]
        self._first = Settings(nuisances=nuisances if len(nuisances.inputs) else None)
        self.trials: list[Trial] = []
        self.training = np.arange(length) * _STRETCHES // length % 4 != 2

    def run(self) -> tuple[list[Settings], Settings, Trial]:
        """The settings whose scores are averaged, those for the weights, and the trial for other models to meet."""
        best = self._best
        used = [best]
        if not best.gain:
            # Where no window shows a link, the best predictor is the least likely to invent one,
            # and the shortest window near it keeps the most of a short record.
            for trial in self.trials:
                best = trial if improves(best.losses, trial.losses, 1.0) else best
            near = min(_NEAR, _NEAR_SAMPLES / len(self.training))
            short = next(trial for trial in self.trials if difference(trial.losses, best.losses)[0] < near)
            used = [best] if short is best else [short, best]
        with_lags = self._with_late_lags(best)
        if best.settings.window > SHARP_WINDOW and (sharp := [t for t in self.trials if t.settings.window <= 3]):
            # A long window blurs its sources' lags, and may have won only by reaching a delayed link.
            rival = self._with_late_lags(sharp[-1])
            if improves(with_lags.losses, rival.losses):
                with_lags = rival
                used = [rival]
        last = self._with_course(self._with_common_drive(with_lags))
        judge = self._on_whole(last.settings)
        # A link's strength is plainest in the shortest window that embeds the node.
        shortest = next((t.settings for t in self.trials if t.noiseless and t.gain and t.settings.window > 1), judge)
        for_weights = judge
        if shortest.window < judge.window:
            for_weights = replace(
                judge,
                window=shortest.window,
                pieces=1 if shortest.knots else _PIECES[-1],
                knots=shortest.knots,
                course=None,
            )
        earlier = [replace(trial.settings, drive=judge.drive, nuisances=judge.nuisances) for trial in used[:-1]]
        # Other models do not see the others' innovations in the step itself, so they meet one that does not either.
        return [*earlier, judge], for_weights, with_lags if judge.drive and judge.drive.present else last

    def at_all_times(self, values: np.ndarray, elsewhere: Any) -> np.ndarray:
        """Values (..., time) of the stretches that were searched, on the whole record."""
        spread = np.full((*values.shape[:-1], self._whole[0].states.shape[2]), elsewhere)
        spread[..., self._kept] = values
        return spread

    def _on_whole(self, settings: Settings) -> Settings:
        record, nuisances = self._whole
        if len(self._kept) == record.states.shape[2]:
            return settings
        plain = replace(settings, nuisances=settings.nuisances and nuisances, drive=None, course=None)
        drive = settings.drive and replace(self._drive(record, plain), present=settings.drive.present)
        return replace(plain, drive=drive, course=settings.course)

    def _drive(self, record: Record, settings: Settings) -> Drive:
        nodes = spread(np.flatnonzero(self._judged), _REFERENCES)
        sources = Sources(record, settings, self._judged, self._threads)
        _ = sources.model

        def missed(node: int) -> np.ndarray:
            return _innovations([_started(sources, node, 0, self._allowed(node), None)], alone=True)[0]

        innovations = np.array(list(parallel_map(missed, nodes.tolist(), self._threads)))
        return Drive(nodes, by_node(record.held)[nodes, 0], innovations, tones_in(innovations, record.runs))

    def own_losses(self) -> np.ndarray:
        """Of a middling model without sources, by which forms of the record can be compared."""
        window = max(w for w in _WINDOWS if w == 1 or w <= min(_PATIENCE, self._record.typical_run / 8))
        middling = replace(self._first, window=window, pieces=8)
        return self._losses(self._targets(middling, self._form_probes[:_FORM_PROBES]))

    @property
    def is_noiseless(self) -> bool:
        return self._best.noiseless or any(trial.noiseless for trial in self.trials)

    def least_losses(self) -> np.ndarray:
        """Of the window that predicts best, with its sources."""
        _ = self._best
        return min((trial.losses for trial in self.trials), key=lambda losses: np.ma.masked_invalid(losses).mean())

    @cached_property
    def _best(self) -> Trial:
        windows = [w for w in _WINDOWS if w == 1 or w <= self._record.typical_run / 4]
        settings = self._first
        best = None
        trials = self.trials
        for k, window in enumerate(windows):
            self._report(k / len(windows))
            settings, alone = self._with_pieces(replace(settings, window=window, knots=0))
            if k == 0 and len(windows) > 1:
                longer = self._alone(replace(settings, window=2, pieces=8, knots=0))
                if difference(alone, longer)[0] > _LEAP:
                    continue
            trial = self._trial(settings, trials[-1:])
            if window <= 2 or settings.source_order > 1:
                trial = self._with_source_order(trial)
            if trials and difference(trials[0].losses, trial.losses)[0] == -np.inf:
                break
            loss = np.nanmean(trial.losses)
            log.info("a window of %d has a loss of %.4f, to which sources add %.4f", window, loss, trial.gain)
            trials.append(trial)
            settings = trial.settings
            if best is None or _supersedes(best, trial):
                best = trial
                continue
            # Under sensor noise the loss can stall over short windows, and fall again over long ones.
            stalled = window >= _PATIENCE and len(trials) > 2 and not improves(trials[-3].losses, trial.losses, 1.0)
            if stalled or (best.noiseless and best.gain > _AMPLE_GAIN):
                break
        assert best is not None
        return best

    def _targets(self, settings: Settings, probes: Sequence[tuple[int, int]]) -> list[Target]:
        sources = Sources(self._record, settings, self._judged, self._threads)
        _ = sources.model

        def started(probe: tuple[int, int]) -> Target:
            node, variable = probe
            return _started(sources, node, variable, self._allowed(node), self.training)

        return list(parallel_map(started, probes, self._threads))

    def _losses(self, targets: Sequence[Target], alone: bool = False) -> np.ndarray:
        residuals = np.full((len(targets), len(self.training)), np.nan)
        for row, target in zip(residuals, targets, strict=True):
            if target.usable:
                held_out = target.known & ~target.fitted
                row[target.sources.rows[held_out]] = (target.residuals_alone() if alone else target.residuals)[held_out]
        return losses_of(residuals)

    def _trial(self, settings: Settings, earlier: Sequence[Trial]) -> Trial:
        targets = self._targets(settings, self.probes)
        sources = targets[0].sources
        _ = sources.columns
        for trial in earlier:
            seeded = zip(targets, trial.targets, strict=True)
            list(parallel_map(lambda pair: pair[0].start_from(pair[1].chosen), seeded, self._threads))
        fit_targets(targets, self._threads)
        trial = Trial(settings, self._losses(targets), self._losses(targets, alone=True), targets)
        sources.release()
        return trial

    def _alone(self, settings: Settings) -> np.ndarray:
        return self._losses(self._targets(settings, self.probes[: max(4, len(self.probes) // 2)]))

    def _with_pieces(self, settings: Settings) -> tuple[Settings, np.ndarray]:
        """Climbs from the last window's number of pieces."""
        losses = {settings.pieces: self._alone(settings)}
        best = settings.pieces
        for direction in (1, -1):
            misses = 0
            for pieces in _PIECES[_PIECES.index(settings.pieces) :: direction][1:]:
                losses[pieces] = self._alone(replace(settings, pieces=pieces))
                if improves(losses[best], losses[pieces], 1.0 * direction):
                    best = pieces
                elif (misses := misses + 1) > (direction > 0):
                    break
            if best != settings.pieces:
                break
        settings = replace(settings, pieces=best)
        least = losses[best]
        columns = settings.window * len(self._record.states)
        if best > 1 and columns <= 3:
            for knots in _KNOTS:
                additive = replace(settings, pieces=1, knots=knots)
                if 3 * knots * columns > self.training.sum() or not improves(
                    least, trial := self._alone(additive), 1.0
                ):
                    break
                settings = additive
                least = trial
        return settings, least

    def _with_source_order(self, trial: Trial) -> Trial:
        """Each window up to 2 tries again, as a coupling may have no linear part at all."""
        tried = trial.settings.source_order
        orders = (1, 3, 5) if trial.settings.window <= 2 else (1,)
        for order in (order for order in orders if order != tried):
            other = self._trial(replace(trial.settings, source_order=order), [trial])
            if order < trial.settings.source_order:
                trial = trial if improves(other.losses, trial.losses) else other
            elif improves(trial.losses, other.losses, 2.0, 0.1 * trial.gain):
                trial = other
            else:
                break
        return trial

    def _with_late_lags(self, trial: Trial) -> Trial:
        """Adds the lags at which some source's innovations show in the probes' residuals."""
        window = trial.settings.window
        targets = [target for target in trial.targets if target.usable]
        lags = range(window, min(_LONGEST_DELAY, int(self._record.typical_run) // 4))
        if not targets or not lags:
            return trial
        sources = targets[0].sources
        residuals = _innovations(targets, alone=False)[:, 1:].astype(np.float32)
        residuals /= np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-30
        innovations = sources.innovations[:, :-1]
        sources.release()
        allowed = np.array([np.isin(np.arange(len(innovations)), target.allowed) for target in targets])
        z = np.abs(list(parallel_map(lambda lag: residuals[:, lag:] @ innovations[:, :-lag].T, lags, self._threads)))
        z *= allowed
        z /= max(1.0, np.median(z[:, allowed]) / 0.6745) if allowed.any() else 1.0
        clear = z.max(0) > norm.isf(0.01 / z.size)
        found, counts = np.unique(z.argmax(0)[clear] + window, return_counts=True)
        if not len(found):
            return trial
        late = tuple(sorted(found[np.argsort(-counts, kind="stable")[:16]].tolist()))
        other = self._trial(replace(trial.settings, late_lags=late), [trial])
        log.info("sources at the lags %s have a loss of %.4f", late, np.nanmean(other.losses))
        # Without noise, more of a source's past also stands in for its hidden variables, as a longer window would.
        rival = self.least_losses() if trial.noiseless else trial.losses
        return other if improves(rival, other.losses, 3.0) else trial

    def _with_common_drive(self, trial: Trial) -> Trial:
        targets = [target for target in trial.targets if target.usable]
        if self._judged.sum() < 4 or not targets or not share_a_pattern(_innovations(targets, alone=True)):
            return trial
        drive = self._drive(self._record, trial.settings)
        # Links among few nodes can predict as well as their drive, but they leave its noise shared.
        plausible = len(drive.nodes) >= 12 or share_a_pattern(_innovations(targets, alone=False))
        for present in (False, True):
            other = self._trial(replace(trial.settings, drive=replace(drive, present=present)), [])
            fewer = other.links <= 0.8 * trial.links
            better = not present and improves(trial.losses, other.losses, 2.0, 0.2 * trial.gain)
            as_good = plausible and other.gain <= 0.25 * trial.gain and not improves(other.losses, trial.losses)
            # A drive may also have drowned the links.
            reveals = other.gain > 1.3 * trial.gain and improves(trial.losses, other.losses)
            if reveals or (fewer and (better or as_good)):
                trial = other
        return trial

    def _with_course(self, trial: Trial) -> Trial:
        """Where links act alike, one column a source is a far sharper test than several."""
        links = [target.coupling for target in trial.targets if target.chosen]
        if sum(map(len, links)) < 8 or links[0].shape[1] == 1:
            return trial
        unit = np.concatenate(links) / np.linalg.norm(np.concatenate(links), axis=1, keepdims=True)
        course = tuple(np.linalg.eigh(unit.T @ unit)[1][:, -1].tolist())
        other = self._trial(replace(trial.settings, course=course), [trial])
        return other if improves(trial.losses, other.losses, margin=0.05 * trial.gain) else trial


def _started(sources: Sources, node: int, variable: int, allowed: np.ndarray, training: np.ndarray | None) -> Target:
    target = Target(sources, node, variable, allowed, training)
    if target.usable:
        target.fit(_NONE)
    return target


def _innovations(targets: Sequence[Target], alone: bool) -> np.ndarray:
    """(target, time): standardised residuals, at the time of the sample that they miss."""
    innovations = np.zeros((len(targets), targets[0].sources.record.states.shape[2]))
    for row, target in zip(innovations, targets, strict=True):
        if target.usable:
            residuals = target.residuals_alone() if alone else target.residuals
            row[target.sources.rows + 1] = residuals * np.sqrt(target.weights)
    return innovations

"""Damped Fisher scoring, with the prior widths tuned to the evidence on the way."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .merging import exact_loss, merged
from .model import Model
from .parameters import Parameters
from .posterior import Curvature, Posterior

TUNE_BELOW = 100.0
"""Prior widths are tuned once a step promises less than this gain in log-likelihood."""
MISMATCH, MAX_MERGINGS = 3.0, 4
"""Pixels are merged anew, up to so often, if a fit has moved its cells' sums by this chi-square."""


@dataclass
class Fit:
    """What `minimise` found. ``loss`` is the negative log-likelihood, without the prior.

    The steps were taken in the model ``merged``, and ``losses`` are its own. ``step`` is the next
    one, which was too small to take.
    """

    model: Model
    merged: Model
    posterior: Posterior
    loss: float
    objective: float
    log_evidence: float
    losses: list[float]
    converged: bool
    step: Tensor


class _Vector:
    """All parameters of a model as one vector."""

    def __init__(self, parameters: list[Parameters]) -> None:
        self.parameters = parameters
        self.sizes = [len(w) for w in parameters]
        self.priors = list(dict.fromkeys(w.prior for w in parameters))
        self.n_groups = [len(prior.width) for prior in self.priors]
        start = {prior: sum(self.n_groups[:i]) for i, prior in enumerate(self.priors)}
        self.group = torch.cat([w.group + start[w.prior] for w in parameters])
        self.mean = torch.cat([w.mean for w in parameters])
        self.max_step = torch.cat(
            [w.value * 0 + torch.inf if w.max_step is None else w.max_step for w in parameters]
        )

    def get(self) -> Tensor:
        return torch.cat([w.value for w in self.parameters])

    def set(self, value: Tensor) -> None:
        for parameters, piece in zip(self.parameters, value.split(self.sizes), strict=True):
            parameters.value = piece

    def precision(self) -> Tensor:
        return torch.cat([prior.width for prior in self.priors])[self.group] ** -2

    def tune(self, value: Tensor, measured: Tensor) -> None:
        sums = value.new_zeros(2, sum(self.n_groups))
        sums.index_add_(1, self.group, torch.stack([(value - self.mean) ** 2, measured]))
        for prior, piece in zip(self.priors, sums.split(self.n_groups, 1), strict=True):
            prior.tune(*piece)


class _Descent:
    """The state of one minimisation."""

    def __init__(self, model: Model, hold_background: bool) -> None:
        self.model, self.vector = model, _Vector(model.parameters)
        self.value, self.losses = self.vector.get(), [model.loss()]
        self.precision, self.damping = self.vector.precision(), 0.0
        self.held = torch.zeros_like(self.value)
        if hold_background:
            n_free = sum(len(w) for source in model.sources for w in source.parameters)
            self.held[: len(self.value) - n_free] = 1e30

    def penalty(self, value: Tensor) -> float:
        return 0.5 * float(self.precision @ (value - self.vector.mean) ** 2)

    def plan(self, tune: bool, settled: bool) -> float:
        """Linearise, tune the priors if the optimum is near, and return the gain of a full step."""
        self.curvature = Curvature.of(self.model)
        n_tunings = 3 if len(self.model.runs) == 1 else 1  # each costs a pass over the runs
        for tunings_left in range(n_tunings * tune, -1, -1):
            self.precision = self.vector.precision()
            self.score = self.curvature.score - self.precision * (self.value - self.vector.mean)
            self.posterior = Posterior(self.curvature, self.precision + self.held)
            self.step = self.posterior.solve(self.score)
            gain = 0.5 * float(self.score @ self.step)
            if not tunings_left or (gain > TUNE_BELOW and not settled):
                break
            measured = 1 - self.precision * self.posterior.variances()
            self.vector.tune(self.value + self.step, measured)
        return gain

    def advance(self) -> float:
        """Take a step that lowers the objective, and return by how much."""
        bent = self.vector.max_step.isfinite()
        brake = (self.curvature.diagonal() + self.precision) * bent

        def damped(damping: float) -> Posterior:
            return Posterior(self.curvature, self.precision + self.held + damping * brake)

        length = 1.0
        for _ in range(14):
            step = damped(self.damping).solve(self.score) if self.damping else self.step
            excess = float((step.abs() / self.vector.max_step).max())
            if excess <= 1.5 or self.damping >= 0.1:
                step = step * length / max(excess, 1)
                trials = [self._try(self.value + step)]
                if bent.any() and trials[0][0] < 0.2 * float(self.score @ step):
                    trials.append(
                        self._try(self._corrected(trials[0][2], damped(self.damping + 0.01)))
                    )
                progress, loss, value = max(trials, key=lambda trial: trial[0])
                if progress > 0:
                    self.value = value
                    self.losses.append(loss)
                    self.damping = self.damping / 8 if self.damping > 1e-5 else 0.0
                    break
                if self.damping >= 0.1 or not bent.any():
                    length /= 3
            self.damping = max(6 * self.damping, 1e-4) * bool(bent.any())
        else:
            progress, self.damping = 0.0, 0.0
        self.vector.set(self.value)
        return progress

    def _try(self, value: Tensor) -> tuple[float, float, Tensor]:
        self.vector.set(value)
        loss = self.model.loss()
        progress = self.losses[-1] + self.penalty(self.value) - loss - self.penalty(value)
        return progress if math.isfinite(progress) else -math.inf, loss, value

    def _corrected(self, value: Tensor, stiff: Posterior) -> Tensor:
        """Bring a step that has climbed the side of a curved valley back to its floor."""
        score = stiff.gather([self.model.score(run) for run in self.model.runs])
        step = stiff.solve(score - self.precision * (value - self.vector.mean))
        return value + step / max(float((step.abs() / self.vector.max_step).max()), 1)


def minimise(
    model: Model,
    n_steps: int = 60,
    tolerance: float = 0.03,
    tune: bool = True,
    hold_background: bool = False,
) -> Fit:
    """Move the model's parameters to the posterior's maximum.

    It stops when a step gains less than ``tolerance`` in log-probability. ``tune`` lets the data
    choose the prior widths, and ``hold_background`` fits the sources alone.
    """
    for _ in range(MAX_MERGINGS):
        fit = _descend(merged(model), n_steps, tolerance, tune, hold_background)
        if fit.model.runs == model.runs:
            return fit
        loss, mismatch = exact_loss(fit.model)
        if mismatch < MISMATCH:
            break
    shift = loss - fit.loss
    objective, log_evidence = fit.objective + shift, fit.log_evidence - shift
    return replace(fit, model=model, loss=loss, objective=objective, log_evidence=log_evidence)


def _descend(
    model: Model, n_steps: int, tolerance: float, tune: bool, hold_background: bool
) -> Fit:
    descent, progress = _Descent(model, hold_background), math.inf
    for count in range(n_steps + 1):
        gain = descent.plan(tune, settled=progress < TUNE_BELOW / 10)
        converged = gain < tolerance or progress < tolerance
        if converged or count == n_steps:
            break
        progress = descent.advance()
    posterior, losses = descent.posterior, descent.losses
    if hold_background:
        posterior = Posterior(descent.curvature, descent.precision)
    objective = losses[-1] + descent.penalty(descent.value)
    volume = 0.5 * (float(descent.precision.log().sum()) - posterior.log_determinant())
    widths = sum(float(prior.log_density()) for prior in descent.vector.priors)
    log_evidence = volume + widths - objective
    values = losses[-1], objective, log_evidence, losses, converged, descent.step
    return Fit(model, model, posterior, *values)

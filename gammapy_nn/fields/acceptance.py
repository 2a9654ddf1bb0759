"""The acceptance that the runs of one instrument share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from . import priors
from .background import CAMERA_BOX, MAIN, View, fine_structure, run_scatter
from .bases import (
    OCTAVES,
    camera_basis,
    energy_basis,
    energy_nodes,
    visible_bands,
    wave_numbers,
    waves,
)
from .linear import DesignBlock, output
from .parameters import Parameters, Prior
from .priors import Width
from .run import Cube

SHARED_KIND = (0, 1, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 6, 6, 6)
"""Of each function in `camera_basis`, its place in `priors.SHARED_CORRECTION`."""

N_NODES = 12

BLOCKS = ("spectrum", "shape", "drift", "fine")


@dataclass(eq=False)
class Acceptance:
    """The log of a background rate, or of a correction to a template, as a function of energy,
    position in the camera and observing conditions.

    Attributes
    ----------
    radius
        Of the field of view, in degrees.
    nodes
        Of the basis in log energy, counted from a run's median energy. The trigger shapes the
        field within a few tenths of that, and it moves with zenith angle and optics.
    conditions
        Rows: the mean, least and greatest of the conditions that it has seen, and how the
        median energy follows the other two.
    is_rate
        Whether it stands without a template, as a rate per unit of log energy.
    spectrum
        Coefficients of the functions of energy and conditions.
    shape, drift
        Of those of energy and position; and of their change with the conditions.
    fine
        Of the fine structure, which is the same at all energies.
    scatter
        Prior of the corrections of single runs.
    """

    radius: float
    nodes: Tensor
    conditions: Tensor
    is_rate: bool
    spectrum: Parameters
    shape: Parameters
    drift: Parameters
    fine: Parameters
    scatter: Prior

    @classmethod
    def start(
        cls,
        cubes: list[Cube],
        conditions: Tensor,
        radius: float,
        is_rate: bool,
        n_nodes: int,
        safe: bool = False,
    ) -> "Acceptance":
        """For ``cubes`` that were taken under these ``conditions``, with their mean spectrum.

        ``safe`` says that they hold only the events that an analysis uses.
        """
        mean = conditions.nanmean(0).nan_to_num(0.0)
        away = (conditions - mean).nan_to_num(0.0)
        ridge = torch.diag(mean.new_tensor(priors.THRESHOLD_SLOPE_TRUST) ** 2)
        pull = ridge @ mean.new_tensor(priors.THRESHOLD_SLOPES) + away[:, :2].T @ away[:, 2]
        slopes = torch.linalg.solve(away[:, :2].T @ away[:, :2] + ridge, pull)
        rows = [mean, mean + away.amin(0), mean + away.amax(0), torch.cat([slopes, mean[:1] * 0])]
        counts, base = torch.cat([_spectra(cube) for cube in cubes], 1)
        medians = mean[2] + away[:, 2]
        energies = torch.cat([c.log_energy - m for c, m in zip(cubes, medians, strict=True)])
        n_bands = max(visible_bands(float(counts.sum()), priors.FINE_PLAUSIBLE["template"]), 1)
        nodes = energy_nodes(energies, counts, n_nodes)
        n_fine = wave_numbers(OCTAVES[:n_bands]).shape[1]
        new = cls.blank(radius, nodes, torch.stack(rows), is_rate, n_fine, safe)
        # A linear fit to the logarithms, with 0.3 added to empty bins and 10% between runs.
        pairs = zip(cubes, conditions, strict=True)
        basis = torch.cat([new._spectral_basis(cube.log_energy, own) for cube, own in pairs])
        trust = (base > 0) / (1 / (counts + 0.3) + 0.1**2)
        normal = basis.T @ (trust[:, None] * basis) + torch.diag(new.spectrum.width**-2)
        target = ((counts + 0.3) / (base + 1e-300)).log()
        new.spectrum.value = torch.linalg.solve(normal, basis.T @ (trust * target))
        return new

    @classmethod
    def blank(
        cls,
        radius: float,
        nodes: Tensor,
        conditions: Tensor,
        is_rate: bool,
        n_fine: int,
        safe: bool = False,
    ) -> "Acceptance":
        """With all coefficients at zero, and ``n_fine`` waves of fine structure."""

        def kinds(centres: Tensor) -> Tensor:
            """Of each function in `energy_basis`, its column in `priors.SHARED_CORRECTION`."""
            return torch.tensor([0, 1, *(2 + (centres < -0.05)).tolist()])

        def prior(table: dict[str, tuple[float, float, float, float]]) -> Prior:
            rings = priors.SAFE_RINGS if safe and not is_rate else 0.5
            widths = [
                Width(row[k], row[k] * (rings if "rings" in name and k < 3 else 0.5))
                for k in range(4)
                for name, row in table.items()
            ]
            return Prior.of(widths, nodes)

        spectral = [pair[is_rate] for pair in priors.SHARED_SPECTRUM.values()]
        spectral += priors.SHARED_SPECTRUM_CONDITIONS
        spectrum = Prior.of([priors.FREE.times(2), *(Width(w, w) for w in spectral)], nodes)
        shape = prior(priors.SHARED_RATE if is_rate else priors.SHARED_CORRECTION).capped()
        drift = prior(priors.SHARED_CONDITIONS)
        dense, kind = kinds(_halved(nodes)), kinds(nodes)[:, None]
        return cls(
            radius,
            nodes,
            conditions,
            is_rate,
            Parameters.zeros(spectrum, torch.cat([dense, dense + 4, dense + 4])),
            Parameters.zeros(shape, len(priors.SHARED_RATE) * kind + torch.tensor(SHARED_KIND)),
            Parameters.zeros(drift, 2 * kind.repeat(2, 1) + torch.tensor([0, 0, 1, 1])),
            fine_structure(wave_numbers(OCTAVES)[2, :n_fine].tolist(), nodes, "shared"),
            run_scatter(nodes),
        )

    def blocks(
        self, log_energy: Tensor, view: View, like: list[DesignBlock] | None = None
    ) -> list[DesignBlock]:
        """Its design blocks for one run, the spectrum first.

        The blocks ``like`` of a `camera_run` lend their functions of position, so that the sums
        over pixels are shared.
        """
        if like is None:
            smooth = camera_basis(view.fov, self.radius)
            ones, main = torch.ones_like(smooth[:, :1]), smooth[:, MAIN]
        else:
            ones, smooth, main = (block.spatial for block in like[:3])
        shifted, changes = self._seen_from(log_energy, view.conditions)
        spectral = energy_basis(shifted.clamp(self.nodes[0], self.nodes[-1]), self.nodes)
        numbers = wave_numbers(OCTAVES)[:, : len(self.fine)]
        fine = waves(view.fov / (CAMERA_BOX * self.radius), numbers)
        blocks = [
            DesignBlock(self.spectrum, self._spectral_basis(log_energy, view.conditions), ones),
            DesignBlock(self.shape, spectral, smooth),
            DesignBlock(self.fine, spectral[:, :1], fine),
        ]
        if self.conditions[1:3, :2].diff(dim=0).any():
            spectral = torch.cat([spectral * change for change in changes], 1)
            blocks.append(DesignBlock(self.drift, spectral, main))
        return blocks

    def spectrum_at(self, log_energy: Tensor, view: View) -> Tensor:
        """The part of its value that does not depend on position."""
        return self._spectral_basis(log_energy, view.conditions) @ self.spectrum.value

    def log_factor(self, log_energy: Tensor, view: View) -> Tensor:
        """Its value at these energies, of shape (energies, pixels)."""
        return output(self.blocks(log_energy, view)).clamp_(-60, 60)

    def in_bins(self, log_edges: Tensor, view: View) -> Tensor:
        """A rate integrated over each energy bin, or a correction averaged over it."""
        shifted = self._seen_from(log_edges, view.conditions)[0]
        inner = _halved(self.nodes)
        cuts = torch.cat([shifted, inner[(inner > shifted[0]) & (inner < shifted[-1])]]).sort()[0]
        middle = (cuts[1:] + cuts[:-1]) / 2
        weight = ((middle >= shifted[:-1, None]) & (middle < shifted[1:, None])) * cuts.diff()
        if self.is_rate:  # next to nothing was seen below the first node
            weight *= (-10 * (self.nodes[0] - middle).clamp(0, 2)).exp()
        else:  # counts fall about as this power of the energy, to either side of their median
            weight *= (-1.5 * middle.abs()).exp()
            weight /= weight.sum(1, keepdim=True)
        return weight @ self.log_factor(middle + log_edges[0] - shifted[0], view).exp_()

    def _spectral_basis(self, log_energy: Tensor, conditions: Tensor) -> Tensor:
        shifted, changes = self._seen_from(log_energy, conditions)
        basis = energy_basis(shifted.clamp(min=self.nodes[0]), _halved(self.nodes))
        return torch.cat([basis, *(basis * change for change in changes)], 1)

    def _seen_from(self, log_energy: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """Energies from the run's median, and its other conditions, held to the range seen."""
        mean, least, most, slopes = self.conditions
        known = torch.where(conditions.isnan(), mean, conditions)
        median = known[2] + conditions[2].isnan() * ((known - mean) @ slopes)
        changes = (torch.clamp(known, least, most) - mean)[:2] / priors.CONDITIONS_STEP
        return log_energy - median, changes


def _halved(nodes: Tensor) -> Tensor:
    return torch.cat([nodes, (nodes[1:] + nodes[:-1]) / 2]).sort()[0]


def _spectra(cube: Cube) -> Tensor:
    """Counts and template by energy, away from bright sources."""
    cube = cube.without(cube.bright)
    assert cube.template is not None
    return torch.stack([cube.counts.sum(1), (cube.template * cube.mask).sum(1)])

"""A dataset's exposure, energy dispersion and point spread function, as the engine takes them."""

import numpy as np
import torch
from astropy.coordinates import SkyCoord
from gammapy.datasets.evaluator import PSF_CONTAINMENT
from gammapy.irf import EDispKernel, PSFKernel
from gammapy.maps import Geom, MapAxis
from gammapy.modeling.models import PowerLawSpectralModel

from ..fields.folding import TYPICAL_INDEX, Box, Optics, Response
from .energy_bins import log_edges
from .exclusion import Exclusion, excluded
from .field import Field
from .sky import pixel_directions, pixel_size, plane_coordinates, sky_coord


def has_exposure(field: Field) -> bool:
    """Whether the field has an exposure in true energy, on its own pixels."""
    exposure = field.dataset.exposure
    return (
        exposure is not None
        and field.axis is not None
        and exposure.geom.axes.names == ["energy_true"]
        and exposure.geom.to_image() == field.geom.to_image()
        and bool((np.nan_to_num(exposure.data) > 0).any())
    )


def folded_response(field: Field, reference: Geom) -> np.ndarray | None:
    """Counts from a typical spectrum and uniform brightness; None without exposure."""
    if not has_exposure(field):
        return None
    edges = field.dataset.exposure.geom.axes[0].edges
    flux = PowerLawSpectralModel(index=TYPICAL_INDEX).integral(edges[:-1], edges[1:])
    counts = flux.to_value("cm-2 s-1")[:, None] * _exposure(field)
    centre = sky_coord((field.counts.sum(0) + field.mask.any(0)) @ field.directions)
    return _dispersion(field, centre).T @ counts * _area(field, reference)


def check_irfs(fields: list[Field]) -> None:
    """Refuse a field whose counts cannot be turned into a flux."""
    for field in fields:
        dataset = field.dataset
        present = {
            "exposure": has_exposure(field) and dataset.exposure.geom.axes[0].nbin > 1,
            "psf": dataset.psf is not None,
            "edisp": dataset.edisp is not None,
        }
        if missing := [name for name, there in present.items() if not there]:
            raise ValueError(
                f"flux=True needs a MapDataset with its response, but {dataset.name!r} has no "
                f"usable {', '.join(missing)}. Make it with MapDatasetMaker."
            )
        if field.geom.is_hpx:
            raise ValueError("flux=True needs a WCS map, not HEALPix.")


def energy_band(fields: list[Field]) -> tuple[float, float]:
    """Natural log of the least and greatest energy that is fitted, in TeV."""
    edges = [log_edges(field.geom.axes[0]) for field in fields]
    planes = [np.flatnonzero(field.mask.any(1)) for field in fields]
    pairs = np.array([e[[p[0], p[-1] + 1]] for e, p in zip(edges, planes, strict=True)])
    return float(pairs.min()), float(pairs.max())


def make_optics(
    fields: list[Field], reference: Geom, exclusion: Exclusion | bool, device: torch.device
) -> Optics:
    """The response of ``fields`` to a sky on the pixels of ``reference``.

    With ``exclusion`` False, a source may be anywhere.
    """
    directions = pixel_directions(reference)
    allowed = np.isfinite(directions).all(1)
    if exclusion is not False:
        band = MapAxis.from_energy_edges(np.exp(energy_band(fields)), unit="TeV")
        allowed[allowed] = excluded(exclusion, directions[allowed], band)
    return Optics(
        torch.as_tensor(allowed.reshape(reference.data_shape[-2:]), device=device),
        energy_band(fields),
        lambda i, box: _response(fields[i], reference, box, device),
    )


def _response(field: Field, reference: Geom, box: Box, device: torch.device) -> Response:
    """As in gammapy, the dispersion and point spread are those at the middle of the box."""
    dataset, (x, y, nx, ny) = field.dataset, box
    centre = SkyCoord.from_pixel(x + (nx - 1) / 2, y + (ny - 1) / 2, reference.wcs)
    xy = plane_coordinates(reference, pixel_directions(field.geom))
    xy = np.nan_to_num(xy, nan=-9).reshape(*field.geom.data_shape[-2:], 2)
    rows, columns = np.nonzero(((xy > [x - 1, y - 1]) & (xy < [x + nx, y + ny])).all(-1))
    top, left = (rows.min(), columns.min()) if len(rows) else (0, 0)
    grid = xy[top : rows.max(initial=0) + 1, left : columns.max(initial=0) + 1]
    psf, by_plane = dataset.psf, getattr(dataset.psf, "energy_name", "") == "energy"
    if not isinstance(psf, PSFKernel):
        geom = field.geom if by_plane else dataset.exposure.geom
        psf = psf.get_psf_kernel(geom=geom, position=centre, containment=PSF_CONTAINMENT)
    kernels = np.nan_to_num(psf.psf_kernel_map.data)
    if not kernels.any():
        raise ValueError(f"The psf of {dataset.name!r} is empty at {centre.to_string()} deg.")
    n_kernels = len(field.counts) if by_plane else dataset.exposure.geom.axes[0].nbin

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.asarray(values, float), device=device)

    places = np.stack(np.divmod(field.pixels, xy.shape[1]), 1) - [top, left]
    return Response(
        tensor(np.log(dataset.exposure.geom.axes[0].edges.to_value("TeV"))),
        tensor(_dispersion(field, centre)),
        tensor(_exposure(field)),
        tensor(np.broadcast_to(kernels, (n_kernels, *kernels.shape[-2:]))),
        by_plane,
        tensor(grid),
        _area(field, reference),
        torch.as_tensor(places, device=device),
    )


def _exposure(field: Field) -> np.ndarray:
    exposure = field.dataset.exposure
    return np.nan_to_num(field.flat(exposure), posinf=0).clip(min=0) * exposure.unit.to("cm2 s")


def _area(field: Field, reference: Geom) -> float:
    return (pixel_size(field.geom) / pixel_size(reference)) ** 2


def _dispersion(field: Field, position: SkyCoord) -> np.ndarray:
    """Of shape (true, reconstructed)."""
    edisp = field.dataset.edisp
    if edisp is None:
        edisp = EDispKernel.from_diagonal_response(field.dataset.exposure.geom.axes[0], field.axis)
    elif not isinstance(edisp, EDispKernel):
        edisp = edisp.get_edisp_kernel(position=position, energy_axis=field.axis)
    return np.nan_to_num(edisp.pdf_matrix).clip(min=0)

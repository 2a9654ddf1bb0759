"""Map datasets of the idealised array, whose expected counts are known."""

from dataclasses import dataclass

from astropy import units as u
from gammapy.datasets import Datasets, MapDataset
from gammapy.makers import MapDatasetMaker, SafeMaskMaker
from gammapy.maps import Map, MapAxis, WcsGeom
from gammapy.modeling.models import Models, SkyModel

from ..utils.seeds import RandomState, make_rng
from .cubes import MockCube
from .observations import mock_runs


@dataclass
class MockDatasets:
    """``datasets`` without counts, and the ``truth`` in each, zero outside its safe mask."""

    datasets: Datasets
    truth: list[MockCube]

    @property
    def source_counts(self) -> float:
        """Expected in all runs."""
        return float(sum(cube.source.data.sum() for cube in self.truth))

    def with_sky(self, models: SkyModel | Models | list[SkyModel]) -> "MockDatasets":
        """The same runs and backgrounds, with other sources folded by gammapy."""
        truth = []
        for dataset, cube in zip(self.datasets, self.truth, strict=True):
            dataset.models = Models(models).copy()
            source = dataset.npred_signal().data.clip(min=0) * dataset.mask_safe.data
            truth.append(MockCube(Map.from_geom(cube.source.geom, data=source), cube.background))
            dataset.models = None
        return MockDatasets(self.datasets, truth)

    def sample(self, random_state: RandomState = 0) -> Datasets:
        """Copies of the datasets, with Poisson counts."""
        rng, copies = make_rng(random_state), Datasets([d.copy(d.name) for d in self.datasets])
        for dataset, cube in zip(copies, self.truth, strict=True):
            dataset.counts = cube.sample(rng)
        return copies


def mock_datasets(
    models: SkyModel | Models | list[SkyModel],
    geom: WcsGeom,
    n_runs: int = 4,
    livetime: u.Quantity = 30 * u.min,
    wobble: u.Quantity = 0.7 * u.deg,
    template: bool = True,
    random_state: RandomState = 0,
) -> MockDatasets:
    """The runs of `simulate_observations` about the centre of ``geom``, binned on it.

    Bins are safe up to 2.3 degrees from the pointing.
    """
    low, high = geom.axes["energy"].bounds
    true = MapAxis.from_energy_bounds(low / 2, 2 * high, 8, per_decade=True, name="energy_true")
    empty = MapDataset.create(geom, true, binsz_irf=1.0)
    selection = ["exposure", "psf", "edisp"] + ["background"] * template
    safe = SafeMaskMaker(["offset-max"], offset_max="2.3 deg")
    datasets, truth = Datasets(), []
    runs = mock_runs(geom.center_skydir, n_runs, livetime, wobble, template, make_rng(random_state))
    for run in runs:
        name = str(run.real.obs_id)
        dataset = MapDatasetMaker(selection).run(empty.copy(name), run.delivered)
        datasets.append(safe.run(dataset, run.delivered))
        background = MapDatasetMaker().make_background(geom, run.real)
        background.data *= run.background_model(name).evaluate_geom(geom).value
        background.data *= dataset.mask_safe.data
        truth.append(MockCube(background * 0, background))
    return MockDatasets(datasets, truth).with_sky(models)

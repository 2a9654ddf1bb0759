import astropy.units as u
import numpy as np
import pytest
from ctapipe.coordinates import TelescopeFrame
from ctapipe.image import hillas_parameters, tailcuts_clean
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.reco.images.cleaning import clean
from gammapy_nn.reco.images.image_set import read_chunks
from gammapy_nn.reco.images.settings import Augmentation, Selection
from tests.seeds import generator


def images_of(events):
    return next(read_chunks(events))[1]


def test_cleaning_and_moments_are_those_of_ctapipe(protons):
    cleaned = clean(images_of(protons[:15]), Selection())
    camera = protons.meta["subarray"].tel[1].camera.geometry.transform_to(TelescopeFrame())
    (part,) = cleaned.parts
    assert (cleaned.moments["size"] > 0).sum() > 30
    for charge, mask, ours in zip(part.charge, part.mask, cleaned.moments, strict=True):
        charge, mask = charge[:-1], mask[:-1]
        assert_array_equal(mask, tailcuts_clean(camera, charge, 10, 5))
        if mask.sum() > 2:
            theirs = hillas_parameters(camera[mask], charge[mask])
            angles = u.Quantity([theirs.fov_lon, theirs.fov_lat, theirs.length, theirs.width])
            assert_allclose(ours[["x", "y", "length", "width"]].item(), angles.value, atol=1e-4)
            assert ours["size"] == pytest.approx(theirs.intensity, rel=1e-5)
            assert np.sin(ours["psi"] - theirs.psi.to_value(u.rad)) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("size, offset, count", [(60, 2, 2), (200, 1, 1), (100, 3, 4)])
def test_preselection_follows_the_parameters_of_the_file(gammas, size, offset, count):
    selection = Selection(min_size=size, max_offset=f"{offset} deg", min_telescopes=count)
    passing = (gammas["tel_hillas_intensity"] >= size) & (gammas["tel_hillas_r"] <= offset)
    expected = passing.sum(axis=1) >= count
    assert 0 < expected.mean() < 1
    assert_array_equal(clean(images_of(gammas), selection).valid, expected)


def test_dead_pixel_takes_the_mean_of_its_neighbours(gammas):
    events = gammas[:1].copy()
    image = events["tel_image"][0, np.isfinite(events["tel_image"][0, :, 0]).argmax()]
    pixel = image.argmax()
    neighbours = gammas.meta["subarray"].tel[1].camera.geometry.neighbors[pixel]
    image[pixel] = np.nan
    (part,) = clean(images_of(events), Selection()).parts
    assert np.flatnonzero(part.dead[0, :-1]).tolist() == [pixel]
    assert part.charge[0, pixel] == pytest.approx(image[neighbours].mean())


def test_augmentation_adds_the_stated_faults(gammas):
    def added(**faults):
        rng = generator()
        return clean(images, Selection(), Augmentation(**faults), rng).parts[0]

    images = images_of(gammas)
    plain = added()
    # Half of the events get a strength drawn evenly up to the limit: a quarter of it on average.
    # The noise has eight levels, and takes the next above. Both figures scatter by 5.5%.
    noise = added(night_sky=4).charge - plain.charge
    assert noise.mean() == pytest.approx(0, abs=0.006)
    assert noise.var() == pytest.approx(4 / 4 * 9 / 8 * (1 + 0.4**2), rel=0.23)
    spoilt = added(dead_fraction=0.2)
    dead = (spoilt.dead | (spoilt.charge == 0))[plain.charge != 0]
    assert dead.mean() == pytest.approx(0.2 / 4, rel=0.25)

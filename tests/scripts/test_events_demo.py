import os

import pytest
from gammapy.modeling.models import Models

from gammapy_nn.scripts.demos import events as events_demo
from tests.dl3 import toy


def check_spectrum(demo):
    truth = Models.read(demo.folder / "truth.yaml")[0].spectral_model
    assert list(demo.fits) == ["fitted 1D", "fitted 3D"]
    for model in demo.fits.values():
        for name, precision in (("index", 0.035), ("amplitude", 0.06)):
            fitted, true = getattr(model, name), getattr(truth, name).value
            assert abs(fitted.value - true) < 4 * fitted.error < 4 * precision * true
    assert "2% of their real flux" in str(demo)


def test_from_dl2_to_the_injected_spectrum(tmp_path):
    protons = {"hadrons": True, "cone": 2.5}
    samples = {
        "source_gammas": (30_000, {"cone": 0, "offset": 0.5, "index": 2.0}),
        "run_protons": (20_000, protons | {"index": 2.3}),
        "cut_gammas": (10_000, {}),
        "irf_gammas": (60_000, {}),
        "irf_protons": (10_000, protons),
    }
    dl2 = {
        name: toy.write(tmp_path / f"{name}.fits", n, obs_id=obs_id, **options)
        for obs_id, (name, (n, options)) in enumerate(samples.items(), 1)
    }
    events_demo.make_data_store(tmp_path, dl2)
    check_spectrum(events_demo.fit_source(tmp_path))


@pytest.mark.skipif(
    not os.environ.get("GAMMAPY_NN_SLOW"), reason="takes minutes: GAMMAPY_NN_SLOW=1"
)
def test_from_showers_to_the_injected_spectrum(tmp_path):
    check_spectrum(events_demo.run_events_demo(tmp_path))


@pytest.mark.parametrize("name", ["truth.yaml", "dl3/run_000001.fits"])
def test_an_earlier_demo_is_kept(tmp_path, name):
    (tmp_path / "dl3").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        events_demo.run_events_demo(tmp_path)
    assert not (tmp_path / "simulation").exists()

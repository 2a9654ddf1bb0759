"""Event reconstruction, the export to DL3 and the simulator, as features for ``speed.py``.

Each feature imports its own libraries, so that they do not count in the memory of the others.
Inputs that could start threads are made in a child process, by ``measure``.
"""

import importlib
import os
from importlib.util import find_spec

import numpy as np
import yaml
from astropy import units as u
from astropy.table import Table
from speed import command, measure

THROWN = {"energy_min": "150 GeV", "energy_max": "3 TeV", "view_cone": "1 deg"}
THROWN["max_impact"] = "200 m"
FOREST = "scikit-learn's forest"


def load(*modules):
    """Import what a side would import on its first call: no peer in Python pays for its imports."""
    for name in modules:
        importlib.import_module(name)


def write_yaml(path, **settings):
    path.write_text(yaml.safe_dump(settings))
    return path


def simulator(path, n_showers, array="magic", images=False):
    """A side that writes a DL1 file of gamma rays, with about ten events for each shower."""
    from gammapy_nn.simulation.showers import Primaries, simulate_telescopes

    gammas = Primaries(**THROWN)
    return lambda: simulate_telescopes(path, gammas, n_showers, array, images, overwrite=True)


def trainer(path, task, **settings):
    """The sides that train from one YAML file: in Python, and as a command."""
    from gammapy_nn.reco import train_from_config

    load(f"gammapy_nn.reco.{task}.task")
    write_yaml(path, task=task, output=f"{path.stem}.safetensors", **settings)
    return lambda: train_from_config(path, True), command("train", path, "--overwrite")


def plain_gammas(n_events):
    """A matrix of 20 features, and their table with an energy that depends on six of them."""
    from classifier_speed import features

    rng = np.random.default_rng(0)
    x = features(rng, n_events, 0)
    log_energy = np.log10(x[:, :6:2]).sum(axis=1) + np.tanh(x[:, 1:6:2]).prod(axis=1)
    table = Table(x)
    table["true_energy"] = 10 ** rng.normal(log_energy, 0.1) * u.TeV
    return x, table


def energy(size, folder):
    """Training on a table of 1,500 events, or on a DL1 file of 700; or on ten times as many."""
    from apply_speed import FEATURES
    from apply_speed import FOREST as SETTINGS
    from sklearn.ensemble import RandomForestRegressor

    from gammapy_nn.reco import RFEnergyEstimator
    from gammapy_nn.reco.trees import thread_count

    load("lightgbm")
    x, gammas = plain_gammas(1500 * size)
    gammas.write(folder / "gammas.fits")
    measure(simulator(dl1 := folder / "gammas.h5", 70 * size))
    forest = {
        "model_cls": "RandomForestRegressor",
        "model_config": SETTINGS,
        "log_target": True,
        "n_jobs": thread_count(None),
        "features": FEATURES,
        "QualityQuery": {"quality_criteria": [["seen", "hillas_intensity > 0"]]},
    }
    tool = {"EnergyRegressor": forest, "CrossValidator": {"n_cross_validations": 0}}
    config = write_yaml(folder / "ctapipe.yaml", TrainEnergyRegressor=tool)
    files = "-i", dl1, "-o", folder / "peer.pkl", "-c", config
    logs = "--provenance-log", folder / "provenance.log"

    def peer():
        forest = RandomForestRegressor(**SETTINGS, n_jobs=thread_count(None))
        forest.fit(x, np.log10(gammas["true_energy"]))

    return [
        ("Python", lambda: RFEnergyEstimator().fit(gammas), FOREST, peer),
        ("Python, boost", lambda: RFEnergyEstimator(method="boosted").fit(gammas), FOREST, peer),
        (
            "YAML",
            trainer(folder / "table.yaml", "energy", gammas="gammas.fits")[0],
            f"{FOREST}, which reads and writes no file",
            peer,
        ),
        (
            "command, DL1",
            trainer(folder / "dl1.yaml", "energy", gammas=dl1.name)[1],
            "ctapipe-train-energy-regressor, which trains no direction",
            command(*files, *logs, program="ctapipe-train-energy-regressor"),
        ),
    ]


def classifier(size, folder):
    """Training on 1,000 events with 20 features, or on 10,000. The YAML file asks for trees."""
    from classifier_speed import features
    from lightgbm import LGBMClassifier
    from sklearn.neural_network import MLPClassifier

    from gammapy_nn.reco import GammaHadronClassifier
    from gammapy_nn.reco.trees import thread_count

    load("gammapy_nn.reco.classifier.ensemble", "torch._dynamo")  # torch's optimisers import it
    rng, n = np.random.default_rng(0), 500 * size
    x, is_gamma = np.vstack([features(rng, n, 0), features(rng, n, 0.3)]), np.arange(2 * n) < n
    tables = {"gammas": Table(x[:n]), "hadrons": Table(x[n:])}
    for name, table in tables.items():
        table.write(folder / f"{name}.fits")
    files = {name: f"{name}.fits" for name in tables}
    from_yaml, cli = trainer(folder / "trees.yaml", "classifier", method="bdt", **files)
    published = {"max_depth": 6, "num_leaves": 64, "learning_rate": 0.2, "max_bin": 21}
    trees = LGBMClassifier(n_estimators=500, subsample=0.5, subsample_freq=1, **published)
    trees.set_params(verbose=-1, n_jobs=thread_count(None))
    network = MLPClassifier((128, 64), early_stopping=True, random_state=0)
    boosted = "LightGBM with the paper's settings", lambda: trees.fit(x, is_gamma)

    def ours(method):
        return lambda: GammaHadronClassifier(method=method).fit(*tables.values())

    return [
        ("Python, blend", ours("blend"), "", None),
        ("Python, mlp", ours("mlp"), "MLPClassifier", lambda: network.fit(x, is_gamma)),
        ("Python, bdt", ours("bdt"), *boosted),
        ("YAML", from_yaml, *boosted),
        ("command", cli, "", None),
    ]


def apply(size, folder):
    """Forests of 100 trees on a table of 30,000 events or a DL1 file of 5,000, times ``size``."""
    from apply_speed import FOREST as SETTINGS
    from apply_speed import repeated, train
    from ctapipe.core import run_tool
    from ctapipe.tools.apply_models import ApplyModels
    from sklearn.ensemble import RandomForestRegressor

    from gammapy_nn.reco import RFEnergyEstimator, apply_to_file
    from gammapy_nn.reco.trees import thread_count

    os.chdir(folder)
    (x, gammas), (matrix, table) = plain_gammas(2000), plain_gammas(30_000 * size)
    measure(simulator("gammas.h5", 100))
    measure(lambda: (train("gammas.h5"), RFEnergyEstimator().fit(gammas).write("plain")))
    events, model = repeated("gammas.h5", 5 * size), RFEnergyEstimator.read("plain")
    forest = RandomForestRegressor(**SETTINGS).fit(x, np.log10(gammas["true_energy"]))
    forest.n_jobs = thread_count(None)
    files = ["-i", events, "-r", "peer.pkl", "-o", "out.h5", "--overwrite"]
    return [
        ("Python, table", lambda: model.predict(table), FOREST, lambda: forest.predict(matrix)),
        (
            "Python, DL1",
            lambda: apply_to_file("ours", events, "out.h5", overwrite=True),
            "ctapipe's ApplyModels",
            lambda: run_tool(ApplyModels(), files, cwd=folder, raises=True),
        ),
        (
            "command, DL1",
            command("apply", events, "-m", "ours", "-o", "out.h5", "--overwrite"),
            "ctapipe-apply-models",
            command(*files, program="ctapipe-apply-models"),
        ),
    ]


def images(size, folder):
    """Two epochs of the default network on 150 events, and 2,000 images mapped; or ten times that.

    The mapping has its peer where dl1-data-handler is installed (see ``images_speed.py``).
    """
    from ctapipe.instrument import SubarrayDescription
    from images_speed import data_handler_mapper

    from gammapy_nn.reco import apply_to_file
    from gammapy_nn.reco.images import ImageMapper, ImageReconstructor

    load("torch._dynamo")
    measure(simulator(dl1 := folder / "gammas.h5", 15 * size, "hess", images=True))
    from_yaml, cli = trainer(folder / "network.yaml", "images", gammas=dl1.name, max_epochs=2)
    model, out = folder / "network.safetensors", folder / "out.h5"
    camera = SubarrayDescription.from_hdf(dl1).tel[1].camera.geometry
    pixels = np.random.default_rng(0).random((2000 * size, camera.n_pixels), np.float32)

    def handler():
        mapper = data_handler_mapper(camera)
        return [mapper.map_image(image[:, None]) for image in pixels]

    return [
        ("Python, train", lambda: ImageReconstructor(max_epochs=2).fit(dl1), "", None),
        ("YAML, train", from_yaml, "", None),
        ("command, train", cli, "", None),
        ("Python, apply", lambda: apply_to_file(model, dl1, out), "", None),
        ("command, apply", command("apply", dl1, "-m", model, "-o", out, "--overwrite"), "", None),
        (
            "Python, map",
            lambda: ImageMapper(camera, "linear")(pixels),
            "dl1-data-handler",
            handler if find_spec("dl1_data_handler") else None,
        ),
    ]


def dl3(size, folder):
    """A run of 100,000 events, or a million. From YAML, the IRFs are made too."""
    from dl3_speed import reduce, toy

    from gammapy_nn.dl3 import Cuts, dl3_from_config, make_irfs, split_runs, write_data_store

    events = toy.observe(1, hadron_scale=0.14 * size)
    events = events[np.linspace(0, len(events) - 1, 100_000 * size).astype(int)]
    events.write(folder / "events.fits")
    samples = {"gammas": {}, "hadrons": {"obs_id": 2, "hadrons": True, "cone": 2.5}}
    for name, options in samples.items():
        toy.write(folder / f"{name}.fits", 20_000 * size, **options)
    files = {name: f"{name}.fits" for name in (*samples, "events")}
    config = write_yaml(folder / "dl3.yaml", output="from_yaml", **files)
    gammas, hadrons = (toy.monte_carlo(20_000, **options) for options in samples.values())
    irfs = make_irfs(gammas, Cuts(np.geomspace(0.01, 1000, 6) * u.TeV, 0.0), hadrons)
    return [
        (
            "Python",
            lambda: write_data_store(folder / "store", split_runs(events), irfs),
            "gammapy's reduction of the result",
            lambda: reduce(folder / "store"),
        ),
        ("YAML", lambda: dl3_from_config(config), "", None),
        ("command", command("dl3", config, "--overwrite"), "", None),
    ]


def simulate(size, folder):
    """Twenty showers, or 200, each at ten impact points."""
    from gammapy_nn.simulation.showers import Primaries, simulate_tanks

    n, path = 20 * size, folder / "gammas.h5"
    options = [f"--{name.replace('_', '-')}={value}" for name, value in THROWN.items()]
    cli = command("simulate", "--out", path, "--showers", n, "--overwrite", *options)
    nuclei = Primaries("cosmic-rays", "1 TeV", "30 TeV", max_impact="200 m")
    return [
        ("Python", simulator(path, n, "hess", images=True), "", None),
        ("command", cli, "", None),
        ("Python, tanks", lambda: simulate_tanks(nuclei, n), "", None),
    ]


FEATURES = {f.__name__: f for f in (energy, classifier, apply, images, dl3, simulate)}

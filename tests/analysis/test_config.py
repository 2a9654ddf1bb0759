import codecs
from pathlib import Path

import gammapy.analysis
import pytest
import yaml
from gammapy.analysis import Analysis, AnalysisConfig
from hypothesis import given
from hypothesis import strategies as st

import gammapy_nn
from gammapy_nn.analysis import NNAnalysis, NNAnalysisConfig, from_config
from gammapy_nn.analysis.checks import check_selection, check_settings
from tests.analysis.mock_store import settings

STOCK = Path(gammapy.analysis.__file__).parent / "config"
EXAMPLES = [
    path
    for path in sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
    if "\nobservations:" in path.read_text()
]
OURS = """\
general: {n_jobs: 2, parallel_backend: multiprocessing, cache_dir: kept}
datasets:
  background:
    method: nn
    parameters: {use_irf: false, random_state: 7}
separation:
  parameters: {n_members: 3}
compare: {methods: [nn, ring]}
"""


def assert_ours(config):
    assert type(config) is NNAnalysisConfig
    assert config.datasets.background.method == "nn"
    assert config.datasets.background.parameters == {"use_irf": False, "random_state": 7}
    assert config.separation.parameters == {"n_members": 3}
    assert config.compare.methods == ["nn", "ring"]
    assert config.general.parallel_backend == "multiprocessing"


def test_every_way_in_keeps_our_settings(tmp_path):
    config = NNAnalysisConfig.from_yaml(OURS)
    config.write(tmp_path / "config.yaml")
    stock_change = AnalysisConfig(observations={"obs_ids": [5]})
    for other in (
        config,
        NNAnalysisConfig.read(tmp_path / "config.yaml"),
        NNAnalysisConfig.from_yaml(config.to_yaml()),
        NNAnalysisConfig(**yaml.safe_load(OURS)),
        NNAnalysisConfig().update(OURS),
        NNAnalysisConfig().update(config),
        config.update(stock_change),
        NNAnalysis(yaml.safe_load(OURS)).config,
    ):
        assert_ours(other)
    analysis = NNAnalysis(AnalysisConfig())
    analysis.update_config(OURS)
    analysis.update_config("observations: {obs_ids: [1, 2]}")
    assert_ours(analysis.config)
    assert analysis.config.observations.obs_ids == [1, 2]
    assert "method: nn" in str(analysis.config)
    with pytest.raises(FileExistsError):
        config.write(tmp_path / "config.yaml")


def test_update_can_return_to_a_default():
    config = NNAnalysisConfig.from_yaml("datasets: {stack: false}")
    assert config.update({"datasets": {"stack": True}}).datasets.stack
    assert config.update("datasets: {stack: true}").datasets.stack
    assert not config.datasets.stack


def test_estimator_arguments_may_stand_in_the_section():
    config = NNAnalysisConfig.from_yaml("separation: {n_members: 3}")
    assert config.separation.parameters == {"n_members": 3}


@given(
    ids=st.lists(st.integers(0, 2**62), max_size=4),
    outdir=st.text(min_size=1),
    radius=st.floats(1e-3, 5),
    seed=st.integers(0, 2**31),
)
def test_yaml_round_trip(ids, outdir, radius, seed):
    config = NNAnalysisConfig()
    config.observations.obs_ids, config.general.outdir = ids, outdir
    config.datasets.on_region.radius = f"{radius} deg"
    config.datasets.background = {"method": "nn", "parameters": {"random_state": seed}}
    again = NNAnalysisConfig.from_yaml(config.to_yaml())
    assert again.model_dump_json() == config.model_dump_json()


@pytest.mark.parametrize("name", ["example-1d.yaml", "example-3d.yaml", "docs.yaml"])
def test_stock_files_mean_the_same_both_ways(name, tmp_path):
    stock, ours = AnalysisConfig.read(STOCK / name), NNAnalysisConfig.read(STOCK / name)
    ours.write(tmp_path / name)
    assert AnalysisConfig.read(tmp_path / name).model_dump_json() == stock.model_dump_json()


def test_changing_the_method_is_enough():
    text = (STOCK / "example-3d.yaml").read_text()
    assert "parameters: {method: 'scale'}" in text
    analysis = NNAnalysis(NNAnalysisConfig.from_yaml(text.replace("fov_background", "nn")))
    check_settings(analysis.config)
    assert isinstance(from_config.background_maker(analysis.config), gammapy_nn.NNBackgroundMaker)


def test_gammapy_is_not_patched():
    NNAnalysis(yaml.safe_load(OURS))
    with pytest.raises(ValueError, match="fov_background"):
        AnalysisConfig.from_yaml("datasets: {background: {method: nn}}")
    assert type(Analysis({}).config) is AnalysisConfig


def test_stock_analysis_refuses_our_method():
    config = NNAnalysisConfig.from_yaml(OURS)
    with pytest.raises(TypeError, match="NNAnalysis"):
        Analysis(config)
    assert NNAnalysis(config).config is config
    assert Analysis(NNAnalysisConfig()).config.datasets.background.method is None


@pytest.mark.parametrize(
    "text, message",
    [
        ("dataset: {}", "dataset: unknown key .did you mean 'datasets'"),
        ("datasets: {background: {Method: nn}}", "background.Method: .*did you mean 'method'"),
        ("datasets: {background: {method: NN}}", "datasets.background.method: .*'nn'"),
        ("datasets: {background: {method: nn, parameters: {use_ifr: no}}}", "mean 'use_irf'"),
        ("datasets: {background: {method: nn, parameters: {learn: 'no'}}}", "true or false"),
        ("separation: {n_member: 3}", "separation: .*did you mean 'n_members'"),
        ("compare: {methods: [rings]}", "did you mean 'ring'"),
        ("compare: {parameters: {ring: {rin: 1 deg}}}", "did you mean 'r_in'"),
        ("datasets: {on_region: {radius: 0.1 TeV}}", "datasets.on_region.radius"),
        ("datasets: {on_region: {radius: 0.1}}", "datasets.on_region.radius: .*needs a unit"),
        ("datasets: {on_region: {radius: '0,1 deg'}}", "datasets.on_region.radius"),
        ("fit: {fit_range: {min: 1 deg}}", "fit.fit_range.min: Invalid unit"),
        ("fit: {fit_range: {min: TeV}}", "fit.fit_range.min: cannot read the value 'TeV'"),
        ("general: {models_file: 3}", "general.models_file: cannot read"),
        ("general: {parallel_backend: dask}", "general.parallel_backend"),
        ("observations:\n  obs_ids: 1, 2", "observations.obs_ids"),
        ("datasets:\n  stack: true\n  stack: false", "line 3"),
        ("datasets:\n\tstack: true", "line 2: .*tab"),
        ("- datasets", "key: value"),
        ("", "empty"),
    ],
)
def test_bad_text_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        NNAnalysisConfig.from_yaml(text)


def geom(**changes):
    return {"datasets": {"geom": changes}}


@pytest.mark.parametrize(
    "changes, message",
    [
        (geom(wcs={"binsize": "0.0001 deg"}), "binsize gives .* above the limit"),
        (geom(wcs={"binsize_irf": "0.001 deg"}), "binsize_irf gives .* above the limit"),
        (geom(wcs={"binsize": "0 deg"}), "binsize must lie between"),
        (geom(wcs={"skydir": {"frame": None}}), "skydir: give frame"),
        (geom(wcs={"skydir": {"lat": "95 deg"}}), "no place on the sky"),
        (geom(axes={"energy": {"min": "100 TeV"}}), "0 < min < max"),
        (geom(axes={"energy": {"nbins": 10**9}}), "nbins must lie between"),
        (geom(axes={"energy_true": {"nbins": None}}), "energy_true lacks nbins"),
        ({"fit": {"fit_range": {"min": "20 TeV"}}}, "fit_range holds none"),
        ({"general": {"n_jobs": 0}}, "n_jobs must be at least 1"),
        ({"datasets": {"background": {"method": "reflected"}}}, "needs 'datasets.type: 1d'"),
        ({"datasets": {"background": {"method": "ring", "parameters": {"rin": 1}}}}, "'r_in'"),
        ({"datasets": {"type": "1d", "on_region": {"lon": None}}}, "on_region: give lon"),
        ({"datasets": {"safe_mask": {"parameters": {"ofset_max": 1}}}}, "mean 'offset_max'"),
        ({"datasets": {"safe_mask": {"parameters": {"offset_max": "2 TeV"}}}}, "safe_mask.param"),
        ({"flux_points": {"parameters": {"reoptimise": True}}}, "did you mean 'reoptimize'"),
        ({"flux_points": {"parameters": {"selection_optional": ["UL"]}}}, "'UL'"),
        ({"excess_map": {"parameters": {"n_sigmas": 1}}}, "excess_map.parameters"),
        ({"observations": {"obs_cone": {"lon": "1 deg", "lat": "1 deg"}}}, "give frame, radius"),
        ({"observations": {"obs_time": {"start": "2020-01-01"}}}, "a stop for each start"),
    ],
)
def test_impossible_settings_are_named(changes, message):
    config = NNAnalysisConfig.from_dict(settings("store", **changes))
    with pytest.raises(ValueError, match=message):
        check_selection(config)
        check_settings(config)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("---\n# Größe\n\n" + text.replace("\n", "  \n\n")).encode(),
    ],
)
def test_files_as_editors_save_them(save, tmp_path):
    (tmp_path / "config.yaml").write_bytes(save(OURS))
    assert_ours(NNAnalysisConfig.read(tmp_path / "config.yaml"))


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "is empty"),
        (b"datasets: {background: {meth", "line 1"),
        (b"\x89HDF\r\n\x1a\n\0\0", "not YAML text"),
        (b"SIMPLE  =                    T", "key: value"),
        (b"components: []", "components: unknown key"),
        (b"general: !!python/object/apply:os.getcwd []", "line 1"),
        (b"#" * (10**7 + 1), "larger than the 4 MiB"),
    ],
    ids=range(7),
)
def test_files_of_the_wrong_kind(content, message, tmp_path):
    (tmp_path / "config.yaml").write_bytes(content)
    with pytest.raises(ValueError, match=f"(?s)config.yaml.*{message}"):
        NNAnalysisConfig.read(tmp_path / "config.yaml")


def test_run_ids_with_leading_zeros_are_decimal():
    config = NNAnalysisConfig.from_yaml("observations: {obs_ids: [023523]}")
    assert config.observations.obs_ids == [23523]


def test_inputs_are_found_in_the_working_directory_then_beside_the_file(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "config.yaml").write_text("general: {models_file: model.yaml, outdir: out}")
    (folder / "model.yaml").touch()
    monkeypatch.chdir(tmp_path)
    general = NNAnalysisConfig.read("project/config.yaml").general
    assert (general.models_file, general.outdir) == (Path("project/model.yaml"), "out")
    (tmp_path / "model.yaml").touch()
    assert NNAnalysisConfig.read("project/config.yaml").general.models_file == Path("model.yaml")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_pass_every_check(path, gammapy_data):
    analysis = NNAnalysis(NNAnalysisConfig.read(path))
    analysis.get_observations()
    analysis.check()
    assert len(analysis.observations) == len(analysis.config.observations.obs_ids)
    models_file = analysis.config.general.models_file
    assert models_file is None or models_file.is_file()

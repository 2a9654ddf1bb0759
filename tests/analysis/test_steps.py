"""``method: nn`` in `gammapy.workflow`."""

import pytest
from gammapy.analysis import Analysis
from gammapy.datasets import Datasets
from gammapy.workflow import Workflow, WorkflowConfig, steps

from gammapy_nn.analysis import NNWorkflowConfig
from tests.analysis.mock_store import INDEX, assert_same, settings, source


def ours(store, learnt, general=(), **sections):
    general = {"cache_dir": learnt.config.general.cache_dir, **dict(general)}
    return Workflow(NNWorkflowConfig.from_dict(settings(store, general=general, **sections)))


def test_a_workflow_gives_what_the_analysis_gives(store, learnt):
    workflow = ours(store, learnt, separation={"n_members": 1})
    workflow.get_observations()
    workflow.get_datasets()
    assert_same(workflow.datasets, learnt.datasets)
    assert workflow.background_maker.is_fitted and len(workflow.runs) == 3
    workflow.update_config("compare: {methods: [ring]}")
    workflow.run(["separation", "comparison", "excess-map"])
    assert workflow.separation.accepted and len(workflow.separation.runs) == 3
    assert list(workflow.comparison.table["method"]) == ["ring"]


def test_the_default_steps_fit_the_users_models_and_leave_their_file(store, learnt, tmp_path):
    source(2.2).write(models := tmp_path / "models.yaml")
    before = models.read_bytes()
    general = {"models_file": models, "datasets_file": tmp_path / "datasets.yaml"}
    points = {"parameters": {"selection_optional": ["ul"]}}
    workflow = ours(store, learnt, general, flux_points=points)
    workflow.run()
    index = workflow.models["source"].spectral_model.index
    assert abs(index.value - INDEX) < 4 * index.error and workflow.flux_points is not None
    assert models.read_bytes() == before
    assert_same(Datasets.read(tmp_path / "datasets.yaml"), learnt.datasets)
    again = ours(store, learnt, general)
    again.run(["data-selection"], overwrite=False)
    assert again.observations is None and again.datasets.names == ["stacked"]


def test_a_stock_configuration_gets_the_stock_steps(store):
    config = settings(store, "1d", None, False, observations={"obs_ids": [1]})
    workflow = Workflow(WorkflowConfig(**config))
    workflow.run(["observations", "datasets"])
    kinds = [steps.ObservationsWorkflowStep, steps.DatasetsWorkflowStep]
    assert [type(step) for step in workflow.steps] == kinds and len(workflow.datasets) == 1
    with pytest.raises(ValueError, match="separation: it works on maps"):
        workflow.run(["separation"])


def test_the_configuration_survives_a_file(tmp_path):
    text = "general: {steps: [observations, separation]}\ndatasets: {background: {method: nn}}"
    NNWorkflowConfig.from_yaml(text).write(tmp_path / "config.yaml")
    config = NNWorkflowConfig.read(tmp_path / "config.yaml")
    assert config.general.steps[1] == "separation" and config.datasets.background.method == "nn"
    with pytest.raises(TypeError):  # it would go on with no background maker
        Analysis(config)
    with pytest.raises(ValueError, match="did you mean 'steps'"):
        NNWorkflowConfig.from_yaml("general: {step: []}")

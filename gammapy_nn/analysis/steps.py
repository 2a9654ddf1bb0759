"""Our steps for `gammapy.workflow.Workflow`. Importing this module registers them.

Those that have the tag of a stock step come before it in the registry, and hand any configuration
but a `NNWorkflowConfig` on to it.
"""

from typing import Any

from gammapy.workflow import WORKFLOW_STEP_REGISTRY, Workflow, WorkflowConfig
from gammapy.workflow import config as stock_config
from gammapy.workflow import steps as stock

from ..utils.files import expand
from .config import NNGeneralConfig, NNSettings
from .core import NNAnalysis
from .inputs import read_models
from .measure import sky_models


class NNWorkflowGeneralConfig(NNGeneralConfig, stock_config.GeneralConfig):
    """Our ``general`` section, with gammapy's ``steps`` and ``overwrite``."""


class NNWorkflowConfig(NNSettings, WorkflowConfig):
    """`NNAnalysisConfig` for `gammapy.workflow.Workflow`, which then runs ``method: nn``.

    ``general.steps`` may also hold "separation" and "comparison". The workflow gets the attributes
    ``runs``, ``background_maker``, ``separation`` and ``comparison`` of `NNAnalysis`.

    Examples
    --------
    ::

        workflow = Workflow(NNWorkflowConfig.read("crab.yaml"))
        workflow.run(["observations", "datasets", "separation"])
        print(workflow.separation)
    """

    general: NNWorkflowGeneralConfig = NNWorkflowGeneralConfig()


def _analysis_of(workflow: Workflow) -> NNAnalysis:
    """The analysis that does the work of ``workflow``, with its present settings and data."""
    if not hasattr(workflow, "nn_analysis"):
        workflow.nn_analysis = NNAnalysis(_ours(workflow.config))
    analysis = workflow.nn_analysis
    analysis.config = _ours(workflow.config)
    for name in ("datastore", "observations", "datasets", "fit"):
        setattr(analysis, name, getattr(workflow, name))
    return analysis


def _ours(config: WorkflowConfig) -> NNWorkflowConfig:
    if isinstance(config, NNWorkflowConfig):
        return config
    return NNWorkflowConfig.from_dict(config.model_dump())


class _AnalysisStep(stock.WorkflowStepBase):
    """Calls ``method`` of `NNAnalysis`, and gives the workflow the attributes that it sets."""

    method: str
    results: tuple[str, ...]

    def _run(self) -> None:  # the abstract method that gammapy asks of every step
        analysis = _analysis_of(self.inputs)
        getattr(analysis, self.method)()
        for name in self.results:
            setattr(self.inputs, name, getattr(analysis, name))
        for name in self.outputs_names:
            self.outputs[name].data = getattr(analysis, name)


class _OnlyForOurConfig:
    """Makes the ``stock_step`` instead, if the configuration is gammapy's."""

    stock_step: type

    def __new__(cls, config: WorkflowConfig | None = None, **options: Any) -> Any:
        if config is None or isinstance(config, NNWorkflowConfig):
            return super().__new__(cls)
        return cls.stock_step(config, **options)


class ObservationsStep(_OnlyForOurConfig, _AnalysisStep):
    """`NNAnalysis.get_observations`."""

    tag, stock_step = "observations", stock.ObservationsWorkflowStep
    method, results = "get_observations", ("datastore", "observations")


class DatasetsStep(_OnlyForOurConfig, _AnalysisStep):
    """`NNAnalysis.get_datasets`."""

    tag, stock_step, outputs_names = "datasets", stock.DatasetsWorkflowStep, ["datasets"]
    method, results = "get_datasets", ("datasets", "runs", "background_maker")


class DataSelectionStep(_OnlyForOurConfig, stock.WorkflowStepBase):
    """Both of those, written to ``general.datasets_file``. gammapy's step calls its own two."""

    tag, stock_step = "data-selection", stock.DataSelectionWorkflowStep

    def _run(self) -> None:
        workflow, general = self.inputs, self.config.general
        if general.datasets_file is None:
            raise ValueError("The step data-selection needs general.datasets_file.")
        if expand(general.datasets_file).exists() and not self.overwrite:
            workflow.read_datasets()
            return
        for step in (ObservationsStep, DatasetsStep):
            step(self.config, log=self.log).run(workflow)
        if general.models_file is None or not expand(general.models_file).exists():
            workflow.write_datasets()
            return
        # gammapy would replace the user's models with the background norms.
        workflow.datasets.write(general.datasets_file, overwrite=True)
        workflow.set_models(sky_models(read_models(expand(general.models_file).absolute())))


class FitStep(_OnlyForOurConfig, _AnalysisStep):
    """`NNAnalysis.run_fit`."""

    tag, stock_step, outputs_names = "fit", stock.FitWorkflowStep, ["fit_result"]
    method, results = "run_fit", ("fit_result", "profiled")


class FluxPointsStep(_OnlyForOurConfig, _AnalysisStep):
    """`NNAnalysis.get_flux_points`."""

    tag, stock_step, outputs_names = "flux-points", stock.FluxPointsWorkflowStep, ["flux_points"]
    method, results = "get_flux_points", ("flux_points",)


class ExcessMapStep(_OnlyForOurConfig, _AnalysisStep):
    """`NNAnalysis.get_excess_map`."""

    tag, stock_step, outputs_names = "excess-map", stock.ExcessMapWorkflowStep, ["excess_map"]
    method, results = "get_excess_map", ("excess_map",)


class SeparationStep(_AnalysisStep):
    """`NNAnalysis.get_separation`."""

    tag, outputs_names = "separation", ["separation"]
    method, results = "get_separation", ("separation",)


class ComparisonStep(_AnalysisStep):
    """`NNAnalysis.get_comparison`."""

    tag, outputs_names = "comparison", ["comparison"]
    method, results = "get_comparison", ("comparison",)


WORKFLOW_STEP_REGISTRY[:0] = [
    ObservationsStep,
    DatasetsStep,
    DataSelectionStep,
    FitStep,
    FluxPointsStep,
    ExcessMapStep,
]
WORKFLOW_STEP_REGISTRY.extend([SeparationStep, ComparisonStep])

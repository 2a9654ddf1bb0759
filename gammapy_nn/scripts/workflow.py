"""What the commands ``run`` and ``compare`` share."""

import logging
from collections.abc import Callable

import click


def workflow_options(function: Callable) -> Callable:
    """Add the argument and the options of both commands."""
    for add in (
        click.option("--overwrite", is_flag=True, help="Replace the results of an earlier job."),
        click.option(
            "-j", "--n-jobs", type=click.IntRange(min=1), help="In place of general.n_jobs."
        ),
        click.option("-o", "--out", metavar="DIR", help="In place of general.outdir."),
        click.argument("config"),
    ):
        function = add(function)
    return function


def start(config: str, out: str | None, n_jobs: int | None, overwrite: bool, compare: bool) -> None:
    """Run the configuration in the file ``config``."""
    import matplotlib

    matplotlib.use("Agg")
    from ..analysis import NNAnalysisConfig, run_workflow

    settings = NNAnalysisConfig.read(config)
    general = settings.general
    general.outdir, general.n_jobs = out or general.outdir, n_jobs or general.n_jobs
    if not general.log.filename and general.log.level.lower() == "info":
        # gammapy's default level prints several lines for each run; progress takes their place.
        logging.basicConfig(level=logging.WARNING, format="Warning: %(message)s")
    # gammapy says this for each flux point, of which only the norm is free anyway.
    logging.getLogger("gammapy.modeling.iminuit").addFilter(
        lambda record: not record.getMessage().startswith("Reoptimize = False ignored")
    )
    run_workflow(settings, compare, overwrite, click.echo)

"""``gammapy-nn separate``."""

from typing import Any

import click


def _count(ctx: click.Context, option: click.Parameter, text: str) -> int | str:
    if not (text.isdecimal() or text.lower() == "auto"):
        raise click.BadParameter(f"write a number or 'auto', not {text!r}")
    return int(text) if text.isdecimal() else "auto"


def _choice(*names: str) -> click.Choice:
    return click.Choice(names, case_sensitive=False)


@click.command("separate")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="FILE", required=True, help="The result, a FITS file.")
@click.option("--hdu", help="The map to read, if the file holds several.")
@click.option(
    "--exclusion",
    metavar="FILE",
    help="Where a source may be: a FITS mask that is 0 there, or a DS9 or CRTF region file.",
)
@click.option("--off-fraction", default=0.0, help="The most source per background elsewhere.")
@click.option("--background-threshold", is_flag=True, help="Cap the background at the mean counts.")
@click.option("--background", type=_choice("auto", "template", "smooth", "flat"), default="auto")
@click.option("--recipe", type=_choice("default", "paper"), default="default")
@click.option("--n-members", default=10, show_default=True)
@click.option("--n-steps", type=int, help="Training steps of each member.")
@click.option("--n-sources", default="1", callback=_count, metavar="N|auto", show_default=True)
@click.option("--anchors", metavar="FILE", help="A region file, with a region on each source.")
@click.option("--flux", is_flag=True, help="Fit through the datasets' response.")
@click.option("--model", metavar="FILE", help="With --flux, also write a gammapy model file.")
@click.option("--light-curve", is_flag=True, help="Take each input as an interval of time.")
@click.option("--time-bin", metavar="TIME", help="Merge intervals up to this, such as '10 min'.")
@click.option("--seed", "random_state", default=0, show_default=True)
@click.option("--device", default="cpu", show_default=True)
@click.option("--plot", metavar="FILE", help="Also draw the result, as PNG, PDF or SVG.")
@click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
def command(
    inputs: tuple[str, ...],
    out: str,
    hdu: str | None,
    exclusion: str | None,
    anchors: str | None,
    model: str | None,
    plot: str | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Separate source from background in INPUT, a FITS file with a MapDataset or a counts map.

    Several inputs are fitted together.
    """
    if model and not settings["flux"]:
        raise click.UsageError("--model needs --flux.")
    if plot and not plot.lower().endswith((".png", ".pdf", ".svg")):
        raise click.UsageError("--plot must end in .png, .pdf or .svg.")

    from ...adapters.input_files import read_counts, read_exclusion
    from ...adapters.region_files import read_regions
    from ...estimators import EnsembleSeparationEstimator
    from ...estimators.flux import possible_model_images
    from ...estimators.plots import overview_paths, save_overview
    from ...utils.files import check_outputs, existing_file, expand

    outputs = [expand(out)]
    if model:
        outputs += [expand(model), *possible_model_images(expand(model), outputs)]
    if plot:
        several = bool(anchors) or settings["n_sources"] != 1
        outputs += overview_paths(plot, settings["flux"], several, settings["light_curve"]).values()
    given = [existing_file(path) for path in (*inputs, exclusion, anchors) if path]
    check_outputs(outputs, given, overwrite)

    estimator = EnsembleSeparationEstimator(
        read_exclusion(exclusion),
        anchors=read_regions(anchors) if anchors else None,
        **settings,
    )
    result = estimator.run([read_counts(path, hdu) for path in inputs])
    result.write(out, overwrite)
    if model:
        result.write_model(model, overwrite)
    if plot:
        save_overview(result, plot, overwrite)
    click.echo(str(result).rstrip())
    click.echo(f"\nWrote {', '.join(path for path in (out, model, plot) if path)}")

"""``gammapy-nn demo``."""

import logging

import click


@click.command("demo")
@click.argument("name", type=click.Choice(["separation", "events"]), default="separation")
@click.option("-o", "--out", metavar="DIR", default="demo-output", show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace the outputs of an earlier demo.")
def command(name: str, out: str, overwrite: bool) -> None:
    """Run an example on simulated data. It downloads nothing.

    'separation' finds a shell in four runs with no mask and no template. 'events' goes from air
    showers to a fitted spectrum, and needs the extra 'reco'.
    """
    if name == "events":
        from ..demos.events import run_events_demo

        steps = logging.getLogger(run_events_demo.__module__)
        steps.setLevel(logging.INFO)
        steps.addHandler(logging.StreamHandler())
        steps.propagate = False
        click.echo(run_events_demo(out, overwrite))
    else:
        from ..demos.separation import run_separation_demo

        click.echo(run_separation_demo(out, overwrite))

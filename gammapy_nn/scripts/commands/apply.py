"""``gammapy-nn apply``."""

import click


def _pairs(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise click.BadParameter(f"write {option.metavar}, not {text!r}")
        if pairs.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given twice")
    return pairs


@click.command("apply")
@click.argument("events")
@click.option(
    "-m",
    "--model",
    "models",
    metavar="FILE",
    multiple=True,
    required=True,
    help="A trained model. Repeat for more: they run in order, each seeing the earlier results.",
)
@click.option(
    "-o",
    "--out",
    metavar="FILE",
    required=True,
    help="NAME.h5 for ctapipe DL2, or NAME.fits for a flat table.",
)
@click.option(
    "--column",
    "columns",
    metavar="OURS=THEIRS",
    multiple=True,
    callback=_pairs,
    help="Read the file's column THEIRS under the name OURS. Repeatable.",
)
@click.option(
    "--unit",
    "units",
    metavar="NAME=UNIT",
    multiple=True,
    callback=_pairs,
    help="The unit of a column that has none in the file. Repeatable.",
)
@click.option("--key", help="The table to read, if a FITS or HDF5 file holds several.")
@click.option("--chunk-size", type=click.IntRange(min=1), help="The most events held at once.")
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
def command(
    events: str,
    models: tuple[str, ...],
    out: str,
    columns: dict[str, str],
    units: dict[str, str],
    key: str | None,
    chunk_size: int | None,
    overwrite: bool,
) -> None:
    """Apply trained models to the file EVENTS.

    EVENTS is a ctapipe DL1 or sim_telarray file, or a table with a row for each event (FITS, ECSV,
    CSV, HDF5, Parquet). Every event keeps its row; unusable ones get NaN and a False flag.
    """
    from ...reco.apply import apply_to_file
    from ...reco.io import unique_files

    counts = apply_to_file(
        unique_files(models), events, out, columns, units, key, chunk_size, overwrite
    )
    total, seen = counts.pop("events"), counts.pop("in_training")
    click.echo(f"Wrote {total} events to {out}")
    for flag, count in counts.items():
        click.echo(f"  {flag}: {count}")
        if total and not count:
            click.echo(
                f"Warning: no event has {flag}. Look for missing values, and for zenith angles "
                "outside the training range.",
                err=True,
            )
    if seen:
        click.echo(f"  in_training: {seen} (leave these out of IRFs and performance figures)")

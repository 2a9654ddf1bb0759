"""``gammapy-nn config``."""

import click


@click.command("config")
@click.argument("file", required=False)
@click.option("-o", "--out", "--filename", metavar="FILE", help="Another way to give FILE.")
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def command(file: str | None, out: str | None, overwrite: bool) -> None:
    """Write a commented configuration to start from.

    FILE is config.yaml by default, or '-' to print it.
    """
    from importlib.resources import files

    from ...utils.files import atomic_path

    if file and out:
        raise click.UsageError("Give FILE or --out, not both.")
    text = (files("gammapy_nn") / "analysis/starting_config.yaml").read_text(encoding="utf-8")
    path = file or out or "config.yaml"
    if path == "-":
        click.echo(text, nl=False)
        return
    with atomic_path(path, overwrite) as partial:
        partial.write_text(text, encoding="utf-8")
    click.echo(f"Wrote {path}. Edit it, then: gammapy-nn run {path}")

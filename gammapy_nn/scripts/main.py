"""The command group, and the one place where errors become messages."""

import atexit
import gc
import importlib
import pkgutil
from typing import Any

import click

from .. import __version__
from . import commands


class Commands(click.Group):
    """The modules of `commands`, with failures shown as one plain message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{commands.__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            raise click.ClickException(str(error) or type(error).__name__) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gammapy-nn")
@click.option("--traceback", is_flag=True, help="Show the Python traceback of a failure.")
def cli(traceback: bool) -> None:
    """Neural background estimation and event reconstruction for gammapy."""


def main() -> None:
    """`cli`, as a process of its own.

    The libraries load a million objects that never become garbage. Python's collector would pass
    over them again and again while they load, and once more at the end.
    """
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    cli()

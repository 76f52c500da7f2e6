"""The command line. It parses, calls the API and prints, and imports torch only once a command runs."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from latentgen.cli import encode, evaluate, export, fit, info, sample
from latentgen.cli.display import show
from latentgen.cli.session import fail

app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for command in (encode.encode, fit.fit, sample.sample, evaluate.evaluate, export.export, info.info):
    app.command("eval" if command is evaluate.evaluate else None)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"latentgen {version('latentgen')}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Turn a set of images into a one-pass image generator.

    \b
      latentgen encode ./photos
      latentgen fit
      latentgen sample -n 64
    """


def main() -> None:
    # Searching torch's many objects for garbage, as they are imported and again at exit, takes a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:] or ["--help"]
    try:
        status = typer.main.get_command(app).main(arguments, "latentgen", standalone_mode=False)
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
        status = fail(f"{message} See --help.", 2, as_json="--json" in arguments)
    sys.exit(status)

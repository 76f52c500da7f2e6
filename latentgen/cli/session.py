"""What every command shares: one result or one error, the exit status, and quiet libraries."""

import inspect
import json
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, NoReturn

import typer

import latentgen
from latentgen.cli.display import printable, progress_display
from latentgen.errors import LatentgenError


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def run(
    name: str,
    describe: Callable[[Any], Iterable[str]],
    /,
    *,
    as_json: bool,
    quiet: bool,
    debug: bool,
    **arguments: Any,
) -> None:
    """Call `latentgen.<name>` with a command's arguments, and print the result as lines or as JSON."""
    signal.signal(signal.SIGTERM, _terminate)
    # By default torch's threads spin for milliseconds between operations. On a busy machine that starves
    # the thread they wait for, and training runs many times slower. This must be set before torch loads.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    if not debug:
        warnings.simplefilter("ignore")
        logging.disable(logging.CRITICAL)
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with progress_display(quiet=quiet) as progress:
            function = getattr(latentgen, name)
            if "progress" in inspect.signature(function).parameters:
                arguments["progress"] = progress
            result = function(**arguments)
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            traceback.print_exc()
        raise typer.Exit(
            fail(*_explain(error, restart=arguments.get("restart", False)), as_json=as_json)
        ) from error
    if as_json:
        print(json.dumps({"ok": True, **asdict(result)}, default=str), flush=True)
    else:
        print("\n".join(printable(line) for line in describe(result)), flush=True)


def fail(message: str, status: int, *, as_json: bool) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"ok": False, "error": message, "status": status}))
    return status


def _explain(error: BaseException, *, restart: bool) -> tuple[str, int]:
    again = f"the same command{' without --restart' if restart else ''} to continue."
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted. Run {again}", 143 if isinstance(error, _Terminated) else 130
    if isinstance(error, LatentgenError):
        return str(error), error.exit_status
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{where}. Fix that, then run {again}", 1
    first_line = str(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {first_line} (--debug shows where).", 1


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated

"""What every command shares: one result or one error, the exit status, and quiet libraries."""

import inspect
import json
import logging
import os
import signal
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, NoReturn

import typer

import latentgen
from latentgen.cli.display import printable, progress_display, show
from latentgen.config import load_config
from latentgen.errors import GateMissed, LatentgenError
from latentgen.progress import Progress, first_line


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
    follower = os.environ.get("RANK", "0") != "0" and "MASTER_ADDR" in os.environ
    try:
        with progress_display(quiet=quiet or follower) as progress:
            result = _call(name, arguments, progress)
    except GateMissed as error:
        if follower:
            raise typer.Exit(error.exit_status) from error
        if not as_json:
            show("\n".join(map(printable, describe(error.result))))
        raise typer.Exit(
            fail(str(error), error.exit_status, as_json=as_json, **asdict(error.result))
        ) from error
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            traceback.print_exc()
        message, status = _explain(error, restart=arguments.get("restart", False))
        raise typer.Exit(fail(message, status, as_json=as_json and not follower)) from error
    if not follower:
        show(
            _json({"ok": True, **asdict(result)}) if as_json else "\n".join(map(printable, describe(result)))
        )


def fail(message: str, status: int, *, as_json: bool, **details: object) -> int:
    show(f"Error: {printable(message)}", error=True)
    if as_json:
        show(_json({"ok": False, "error": message, "status": status, **details}))
    return status


def _call(name: str, arguments: dict[str, Any], progress: Progress) -> Any:
    load_config(config := arguments.pop("config"))  # A command that has no use for it still checks it.
    function = getattr(latentgen, name)
    offered = {"config": config, "progress": progress, "distributed": True}
    taken = inspect.signature(function).parameters
    return function(**arguments, **{key: value for key, value in offered.items() if key in taken})


def _json(content: dict[str, Any]) -> str:
    """NaN and infinity are not JSON, and become null."""
    return json.dumps(json.loads(json.dumps(content, default=str), parse_constant=lambda _: None))


def _explain(error: BaseException, *, restart: bool) -> tuple[str, int]:
    again = f"the same command{' without --restart' if restart else ''} to continue."
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted. Run {again}", 143 if isinstance(error, _Terminated) else 130
    if isinstance(error, LatentgenError):
        return str(error), error.exit_status
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return "Out of memory. Use a smaller --size or --limit, or see [resources] in --config.", 1
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{where}. Fix that, then run {again}", 1
    return f"Unexpected {type(error).__name__}: {first_line(error)} (--debug shows where).", 1


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated

"""`latentgen info`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from latentgen.cli import options
from latentgen.cli.display import dimensions
from latentgen.cli.session import run
from latentgen.evaluation.tables import number
from latentgen.progress import listing

if TYPE_CHECKING:
    from latentgen.api.info import SamplerInfo, WorkdirInfo


def info(
    path: Annotated[Path | None, Argument(help="A work folder or an exported sampler.")] = None,
    workdir: options.Workdir = None,
    config: options.UnusedConfig = None,
    seed: options.Ignored = None,
    device: options.Ignored = None,
    precision: options.Ignored = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Describe a work folder or a sampler, and what to run next."""
    run("info", _describe, path=path or workdir, config=config, as_json=as_json, quiet=quiet, debug=debug)


def _describe(result: "WorkdirInfo | SamplerInfo") -> Iterator[str]:
    rows: dict[str, object]
    if result.kind == "sampler":
        rows = {"Sampler": result.path, "Decoder": result.decoder, "Training": _training(result.training)}
    else:
        rows = {"Work folder": result.path, "Source": result.source, "Autoencoder": result.autoencoder}
        rows["Levels"] = ", ".join(f"{a:g} to {b:g} ({depth})" for depth, (a, b) in result.levels.items())
        rows["PSNR"] = result.psnr and f"{result.psnr:.1f} dB"
        rows["Splits"] = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    rows |= {
        "Images": result.image_shape,
        "Latent shape": result.latent_shape and dimensions(result.latent_shape),
    }
    rows["Classes"] = listing(result.classes)
    if result.kind == "workdir":
        for entry in result.runs:
            latest = " (latest)" if entry["name"] == result.latest else ""
            rows[f"Run {entry['name']}"] = _training(entry) + latest
            rows[f"Score of {entry['name']}"] = entry["score"] and _score(entry["score"])
    rows["Next"] = result.next
    shown = {label: value for label, value in rows.items() if value}
    width = max(map(len, shown))
    yield from (f"{label:<{width}}  {value}" for label, value in shown.items())


def _score(score: dict[str, Any]) -> str:
    caveats = ", not held out" * (not score["held_out"]) + ", before tuning the decoder" * (
        not score["current"]
    )
    distance = f"{'FD' if score['fid'] is None else 'FID'} {number(score['fd'])}"
    return f"{distance}, recall {score['recall']:.2f}{caveats} ({score['protocol']})"


def _training(run: dict[str, Any]) -> str:
    state = f"{run['steps']:,} steps, novelty {run['novelty']:.2f}" if "steps" in run else "unfinished"
    kind = "conditional, " if run.get("conditional") else ""
    kind += f"from {run['from']}, " if run.get("from") else ""
    return f"{kind}recipe {run['recipe']}, optimizer {run['optimizer']}, seed {run['seed']}, {state}"

"""Timings. With no options this needs no data, network or diffusers, and suits a GPU machine."""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.report import hardware, table
from benchmarks.speed import commands, peers, steps
from latentgen.runtime.device import Runtime

PARTS = ("distance", "steps", "commands", "jobs", "large", "folders", "photographs", "sd-vae")
SIZES = ((512, 1024, 512), (256, 768, 256), (4096, 128, 1024))


def show(header: list[str], rows: Iterable[list[str]]) -> None:
    print(table(header, rows), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS[:3])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action="store_true", help="also time steps under torch.compile")
    parser.add_argument("--eval", action="store_true", help="also time `eval`, which downloads DINOv2")
    parser.add_argument("--autoencoder", type=Path, help="for `folders`: a work folder to take it from")
    parser.add_argument("--workdir", type=Path, help="for `jobs`: a work folder with a conditional run")
    parser.add_argument("--files", nargs="+", type=int, default=[30_000, 202_599], help="for `folders`")
    parser.add_argument("--images", type=int, default=1500, help="for `sd-vae`")
    options = parser.parse_args()
    only, device, runtime = options.only, options.device, Runtime.choose(options.device)
    if "folders" in only and not options.autoencoder:
        parser.error("`folders` needs --autoencoder")
    if "jobs" in only and not options.workdir:
        parser.error("`jobs` needs --workdir")
    print(hardware(runtime), end="\n\n")
    if "distance" in only:
        header = ["Samples x dimensions x queries", "Complex `exp`, float32", "latentgen", "Gain", "Error"]
        show(header, (steps.distance_row(runtime, *size) for size in SIZES))
    if "steps" in only:
        rows = steps.step_rows(runtime, compiled=options.compile)
        show(["Training step", "Planned", "Eager", "As a graph", "Compiled", "The GNN's share"], rows)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "commands" in only or "large" in only:
            show(commands.HEADER, commands.usual(device, folder, offline=not options.eval))
        if "jobs" in only:
            show(commands.HEADER, commands.jobs(device, folder / "jobs", options.workdir))
        if "large" in only:
            show(commands.HEADER, commands.large(device, folder))
        if "folders" in only:
            show(
                commands.HEADER,
                commands.folders(device, folder, options.autoencoder.resolve(), options.files),
            )
        if "photographs" in only:
            show(peers.HEADER, [peers.photographs(folder)])
        if "sd-vae" in only:
            clothes = np.load(Path(__file__).parents[2] / "examples" / "fashion-mnist.npz")["images"]
            whole = peers.sd_vae_command(str(runtime.device), folder, clothes, options.images)
            show(peers.HEADER, [*peers.sd_vae(runtime, clothes), whole])


if __name__ == "__main__":
    main()

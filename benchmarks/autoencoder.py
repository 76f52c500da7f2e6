"""The built-in autoencoder end to end, against a plain MSE one with a mixture in the same total time."""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

from torch import Tensor
from torch.nn import functional

import latentgen
from benchmarks.report import table
from latentgen.api.encoding import train
from latentgen.config import parse_budget
from latentgen.runtime.device import Stream
from latentgen.training.optim.adam import adam
from latentgen.training.stages.autoencoder import AutoencoderStage


class Plain(AutoencoderStage):
    """The same network, under squared error and Adam."""

    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.optimizers = [adam(self.model.parameters(), 1e-3)]

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        images, latents = self.encoded_batch(stream)
        return functional.mse_loss(self.model.decode(latents).float(), images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--time-limit", default="10m", help="for each side")
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"), help="for the reports")
    options = parser.parse_args()
    seconds, rows = parse_budget(None, options.time_limit), []
    with tempfile.TemporaryDirectory() as folder:
        for title, stage, share in (("latentgen", AutoencoderStage, 0.6), ("MSE and a mixture", Plain, 0.9)):
            work = Path(folder, title)
            with patch.object(train, "AutoencoderStage", stage):
                encoded = latentgen.encode(options.images, workdir=work, time_limit=share * seconds)
            # `eval` fits the mixture. The other side's generator is only there for it to run.
            latentgen.fit(workdir=work, **({"steps": 3} if stage is Plain else {"time_limit": 0.4 * seconds}))
            report = options.output / f"autoencoder-{stage.__name__}.html"
            result = latentgen.evaluate(options.samples, report, workdir=work, overwrite=True)
            scores = result.mixture if stage is Plain else result, result.reconstructions, result.real
            rows.append([title, f"{encoded.psnr:.1f} dB", *(f"{each.fd:,.0f}" for each in scores)])
    print(table(["Method", "PSNR", "DINOv2 FD of samples", "Of reconstructions", "Of real images"], rows))


if __name__ == "__main__":
    main()

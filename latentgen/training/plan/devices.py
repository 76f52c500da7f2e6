"""What plans assume about each kind of device. docs/extending.md says how to measure a row."""

from dataclasses import dataclass

#: A default budget aims at this many seconds, unless the run has the image view.
USUAL_SECONDS = 200


@dataclass(frozen=True)
class Device:
    """A training step takes `overhead` + n / `speed` seconds, if its forward pass multiplies n times."""

    speed: float
    overhead: float
    #: The bytes that a step's activations may fill, and the bytes of one activation.
    memory: float
    number_bytes: int
    #: Smaller batches would leave the device idle.
    least_batch: int
    #: How many times a CPU's effort it can spare for a view, and how many times as wide an autoencoder is.
    view_allowance: int
    autoencoder_scale: int
    #: The cap on the default image size, for an autoencoder that is trained here.
    largest_side: int
    #: The default budget of a run with the image view, in seconds.
    patience: int
    #: Whether Shampoo pays. Its roots make a GPU wait.
    shampoo: bool

    @property
    def capacity(self) -> float:
        """Its speed, relative to a CPU with bf16."""
        return self.speed / DEVICES["cpu-bf16"].speed


# The CPU rows are measured on two cores, and the last agrees with an H100. The others are estimates.
# fmt: off
DEVICES = {
    #                   speed  overhead memory bytes batch view autoencoder side patience shampoo
    "cpu":       Device(2e10,  0.0020,  1e9,   4,    32,   1,   1,          64,  360,     True),
    "cpu-bf16":  Device(7e10,  0.0015,  1e9,   2,    32,   1,   1,          64,  360,     True),
    "mps":       Device(14e10, 0.0040,  2e9,   4,    32,   1,   1,          64,  360,     False),
    "cuda":      Device(1e12,  0.0010,  4e9,   4,    128,  4,   2,          128, 720,     False),
    "cuda-bf16": Device(6e12,  0.0010,  4e9,   2,    256,  4,   2,          128, 720,     False),
}
# fmt: on

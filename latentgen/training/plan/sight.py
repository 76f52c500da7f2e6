"""How large the pictures are that the image view looks at, and which decoder draws them."""

import math

from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones import is_grid
from latentgen.networks.backbones.contract import nearest_multiple
from latentgen.training.plan.devices import Device
from latentgen.training.views import Sight

#: Smaller images give a classifier too little to see, and their latents are easy to learn without one.
LEAST_SIDE = 32
_USUAL_SIDE = 64
# The work from which a view of each larger side leaves enough steps.
_LARGER_SIDES = {128: 8, 256: 250}
# For each pixel: the multiplications of resnet18 and of a stand-in.
NETWORK_PRODUCTS = 36_000
STAND_IN_PRODUCTS = 6_000
# A frozen network takes two thirds of a trained one's arithmetic, but its tables and queries add to that.
_EFFORT = 2.0
# A stand-in reads any latent that is no grid through one dense layer.
_LONGEST_VECTOR = 8192


def plan_sight(
    image: ImageShape | None, latent_shape: tuple[int, ...], decoding: int, device: Device, length: float
) -> Sight | None:
    """`decoding` counts the multiplications that decode a latent, or is 0 for a decoder from elsewhere."""
    if image is None or min(image.size) < LEAST_SIDE:
        return None
    own = math.sqrt(image.width * image.height)
    paid = max(
        [_USUAL_SIDE, *(side for side, work in _LARGER_SIDES.items() if device.capacity * length >= work)]
    )
    scale = min(max(own, _USUAL_SIDE), paid) / own
    width, height = (nearest_multiple(side * scale, 32) for side in image.size)
    network = width * height * NETWORK_PRODUCTS
    direct = 0 < decoding <= network * device.view_allowance and scale > 0.7
    if not (direct or is_grid(latent_shape) or math.prod(latent_shape) <= _LONGEST_VECTOR):
        return None
    drawing = decoding if direct else width * height * STAND_IN_PRODUCTS
    return Sight((width, height), not direct, _EFFORT * (network + drawing))

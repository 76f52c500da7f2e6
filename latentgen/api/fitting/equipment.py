"""The networks that a run uses and does not train: the decoder, and the image view's classifier."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from latentgen.api.fitting.request import Request
from latentgen.autoencoders import Autoencoder, Sealed
from latentgen.errors import InputError
from latentgen.training.perception import Perception, Unreachable
from latentgen.workdir import originals, trusted_code


@dataclass
class Equipment:
    """Each part is loaded when it is first needed, so that a finished run needs none."""

    request: Request

    @cached_property
    def decoder(self) -> Autoencoder | None:
        """A local one whose code is out of reach stays sealed."""
        decoder = self.request.work.decoder()
        with suppress(InputError):
            decoder = decoder and trusted_code.unseal(decoder)
        return decoder

    @cached_property
    def perception(self) -> Perception:
        return Perception.load(self.request.options.config.image, self.request.runtime)

    @cached_property
    def has_originals(self) -> bool:
        return originals.are_current(self.request.work, self.request.dataset.cache)

    def obstacle(self) -> str | None:
        """Why this run cannot have the image view. If one rank cannot, none does."""
        return next(filter(None, self.request.runtime.ranks.each(self._own_obstacle)), None)

    def _own_obstacle(self) -> str | None:
        if not self.has_originals and isinstance(self.decoder, Sealed):
            return f"The decoder's code is out of reach. Run `{self.request.work.encode_command()}`."
        try:
            _ = self.perception
        except Unreachable as error:
            return str(error)
        return None

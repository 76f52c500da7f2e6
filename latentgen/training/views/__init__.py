"""The features in which the CF stage compares real and generated latents. docs/extending.md adds a view."""

from latentgen.training.views.contract import Offer, Situation, Sources, Table, View
from latentgen.training.views.denoiser import DenoiserView
from latentgen.training.views.plain import PlainView
from latentgen.training.views.texture import TextureView

__all__ = ["VIEWS", "Offer", "PlainView", "Situation", "Sources", "Table", "View"]

#: The tuned recipe uses each of these that makes an offer.
VIEWS: dict[str, type[View]] = {view.name: view for view in (DenoiserView, TextureView)}

"""The features in which the CF stage compares real and generated latents. docs/extending.md adds a view."""

from latentgen.training.views.contract import Eyes, Offer, Sight, Situation, Sources, Table, View
from latentgen.training.views.denoiser import DenoiserView
from latentgen.training.views.image import ImageView
from latentgen.training.views.patches import PatchView
from latentgen.training.views.plain import PlainView

__all__ = ["VIEWS", "Eyes", "Offer", "PlainView", "Sight", "Situation", "Sources", "Table", "View"]

#: The tuned recipe uses each of these that makes an offer.
VIEWS: dict[str, type[View]] = {view.name: view for view in (DenoiserView, ImageView, PatchView)}

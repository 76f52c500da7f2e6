"""One training loop, and the stages that it runs for the autoencoder and for the generator."""

"""The parts of `fit`: what it starts from, what it plans, and the training itself."""

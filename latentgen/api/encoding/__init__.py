"""The parts of `encode`: choosing or training an autoencoder, and filling the cache."""

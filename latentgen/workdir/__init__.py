"""The work folder, which holds the autoencoder, the cached latents and the runs.

Only this package knows which file is where.
"""

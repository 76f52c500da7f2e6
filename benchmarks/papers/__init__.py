"""Experiments of CF-GO-Net and CCF-GAN that need no work folder."""

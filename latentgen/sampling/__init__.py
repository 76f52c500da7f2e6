"""From a seed to images, with a trained generator."""

"""The things that the training loop trains, one to a file."""

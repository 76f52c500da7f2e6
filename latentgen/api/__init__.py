"""The functions behind the commands, one to a file. `encoding` and `scoring` hold the parts of two."""

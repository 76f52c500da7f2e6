"""The networks, as plain modules with no training or file code."""

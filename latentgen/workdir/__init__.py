"""The work folder. Only this package knows which file is where."""

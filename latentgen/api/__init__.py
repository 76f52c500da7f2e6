"""The operations behind the commands. Only this package knows the layout of a work folder."""

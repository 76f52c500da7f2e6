"""The errors that users see. Each message says what is wrong, with what, and what to do."""


class LatentgenError(Exception):
    """The job failed although the request was sound."""

    exit_status = 1


class InputError(LatentgenError):
    """The usage or the input is wrong."""

    exit_status = 2

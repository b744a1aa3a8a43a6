"""The error that the readers share."""


class InputError(ValueError):
    """A fault in the input, whose message already names cause and remedy."""

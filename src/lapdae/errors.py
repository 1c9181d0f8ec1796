"""The one exception that a caller is expected to meet."""


class LapdaeError(Exception):
    """A mistake that the user can mend. The message is one line with the cause and the remedy."""

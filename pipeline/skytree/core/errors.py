"""The error that users see."""


class SkytreeError(Exception):
    """Bad input or a failed run, told in one line that names the file or key and the cause."""

"""Every error and warning that Afterword raises."""

import warnings
from pathlib import Path


class AfterwordError(Exception):
    """The root of all of Afterword's errors."""


class InvalidInputError(AfterwordError, ValueError):
    """An argument or a file cannot be used. Nothing was changed."""


class ConflictError(InvalidInputError):
    """What was to be changed is no longer at the version that the caller saw."""


class NotFoundError(AfterwordError, LookupError):
    """No memory of this scope has that id."""


class RemovedError(AfterwordError):
    """Something that a run or an import had read was removed meanwhile, so it was stopped."""


class StorageError(AfterwordError):
    """The database cannot be opened, read or written."""


class UnavailableError(StorageError):
    """The database is busy or out of reach for now. The call can be tried again."""


class EncoderError(AfterwordError):
    """The encoder cannot be loaded, or failed on a text."""


class EncoderMismatchError(EncoderError):
    """The stored vectors come from another encoder."""


class ModelError(AfterwordError):
    """The chat model is missing, failed or gave no usable answer. Its messages stay unlearned."""


class MissingExtraError(AfterwordError, ImportError):
    """A feature needs packages that are not installed."""

    @classmethod
    def of(cls, extra: str, feature: str) -> "MissingExtraError":
        """Make the error that tells how to install an extra.

        Args:
            extra: The extra's name, such as `"postgres"`.
            feature: What needs it, as the subject of the message.

        Returns:
            The error, for the caller to raise.
        """
        return cls(
            f"{feature} needs Afterword's '{extra}' extra. Install it the way you installed "
            f"Afterword; in a clone: pip install '.[{extra}]', or with a wheel: "
            f"pip install 'WHEEL_FILE[{extra}]'"
        )


class AfterwordWarning(UserWarning):
    """The call succeeded in a reduced way, such as recall by words alone."""


def warn(message: str) -> None:
    """Issue an `AfterwordWarning` that points at the caller's own line."""
    import inspect  # It is slow to load, and a coding agent's hook imports this module.

    package = str(Path(__file__).parent)
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, AfterwordWarning, stacklevel=level)

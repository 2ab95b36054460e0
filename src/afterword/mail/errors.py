"""What can go wrong outside the database."""

from afterword import AfterwordError


class MailError(AfterwordError):
    """A mailbox, a calendar or a command failed."""


class UnreadableError(MailError):
    """These bytes are no message."""


class UncertainError(MailError):
    """The connection broke while a message was handed over, so it may have been delivered."""

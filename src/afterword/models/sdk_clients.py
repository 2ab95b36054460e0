"""What the models over the providers' SDKs share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from afterword.base import validation
from afterword.errors import InvalidInputError


def check_client(client: object, resource: str, example: str) -> None:
    """Refuse anything but a synchronous client that has this resource, such as "messages"."""
    if not hasattr(client, resource) or type(client).__name__.startswith("Async"):
        raise InvalidInputError(
            f"`client` must be a synchronous client such as {example}, even with AsyncMemory, "
            f"not {validation.shown(client)}."
        )


@contextmanager
def suppress_schema_refusal() -> Iterator[None]:
    """Suppress the error of a server that turns a request down as it cannot enforce its schema."""
    about = r"response_format|json_schema|json_object|output_config|output.format|structured.output"
    try:
        yield
    except Exception as error:
        is_refusal = getattr(error, "status_code", None) in (400, 422)
        if not (is_refusal and re.search(about, str(error), re.I)):
            raise

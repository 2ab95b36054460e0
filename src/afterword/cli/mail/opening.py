"""Opens the email assistant for its commands."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from afterword import MissingExtraError
from afterword.cli import options, output

if TYPE_CHECKING:
    from afterword.mail.assistant import Assistant
    from afterword.mail.config import Config

_SHORT_IMPORT = 10
ConfigPath = Annotated[
    Path | None,
    Option(
        "--config",
        envvar="AFTERWORD_MAIL_CONFIG",
        metavar="FILE",
        help="The config file, if it is not mail.toml in your config folder.",
    ),
]


def require_extra() -> None:
    needed = ("langgraph", "asn1crypto", "imapclient", "icalendar", "recurring_ical_events")
    if not all(map(find_spec, needed)):
        raise MissingExtraError.of("mail", "The email assistant")


def config_path(given: Path | None) -> Path:
    from platformdirs import user_config_path

    return (given or user_config_path("afterword", appauthor=False) / "mail.toml").expanduser()


def load_config(given: Path | None) -> "Config":
    require_extra()
    from afterword.mail import config

    return config.load(config_path(given))


@contextmanager
def open_assistant(config: "Config") -> Iterator["Assistant"]:
    from afterword.mail import assistant, spending

    model = config.model and spending.load_model(config.model, config.model_settings)
    location = options.location(config.database or os.environ.get("AFTERWORD_DB"))
    with assistant.open_memory(location, model or None) as memory, _import_progress() as progress:
        yield assistant.Assistant(config, memory, model or None, output.notice, progress)


@contextmanager
def _import_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Announce each long stage of an import, and at a terminal show a bar while it lasts."""
    with ExitStack() as stack:
        bars: dict[str, Callable[[str, int, int], None]] = {}

        def progress(stage: str, done: int, total: int) -> None:
            if total < _SHORT_IMPORT:
                return
            if done == 1:
                stack.close()
                output.notice(f"Importing {total:,} messages of {stage}. No model is called.")
                bars[stage] = stack.enter_context(output.progress_bars())
            bars[stage](stage, done, total)
            if done == total:
                stack.close()

        yield progress

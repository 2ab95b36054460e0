"""The commands that connect the email assistant to an account."""

import webbrowser
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from afterword import InvalidInputError
from afterword.base import validation
from afterword.cli import output
from afterword.cli.mail.opening import (
    ConfigPath,
    config_path,
    load_config,
    open_assistant,
    require_extra,
)
from afterword.cli.options import local_zone
from afterword.cli.output import Output

if TYPE_CHECKING:
    from afterword.mail.config import Config


def init(
    address: Annotated[str, Option(help="Your email address.")] = "you@example.com",
    name: Annotated[str, Option(help="Your name, as replies should carry it.")] = "",
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Your time zone. By default, this computer's.")
    ] = None,
    provider: Annotated[
        str | None,
        Option(metavar="NAME", help="Who hosts your domain: gmail, microsoft, fastmail or icloud."),
    ] = None,
    show_triage: Annotated[
        str | None,
        Option(metavar="HOW", help="Show the triage in your mail program, as labels or folders."),
    ] = None,
    config: ConfigPath = None,
) -> None:
    """Write the assistant's config file, with comments that explain each setting."""
    require_extra()
    from afterword.mail import providers
    from afterword.mail.parsing import is_address

    if not is_address(address):
        raise InvalidInputError(f"--address must be an email address, not {address!r}.")
    known = providers.PROVIDERS.get(provider.lower()) if provider else providers.of_address(address)
    if provider and known is None:
        raise InvalidInputError(f"--provider must be one of {', '.join(providers.PROVIDERS)}.")
    if show_triage not in (None, "labels", "folders"):
        raise InvalidInputError(f"--show-triage must be labels or folders, not {show_triage!r}.")
    path, zone = config_path(config), validation.timezone(timezone or local_zone() or "UTC").key
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600, exist_ok=False)
        settings = providers.config_text(address, name, zone, known, show_triage)
        path.write_text(settings, "utf-8", "replace")
    except OSError as error:
        raise InvalidInputError(f"{path} was not written: {error.strerror}.") from None
    advice = known.advice if known else "Check its address and [inbox], and set MAIL_PASSWORD."
    output.say(f"Wrote {path}. {advice} Then run `afterword mail check`.")
    if not show_triage:
        output.say(
            "To see the triage in your own mail program and correct it there, set `show_triage` "
            'to "folders" or "labels". Nothing is ever deleted.'
        )


def login(
    paste: Annotated[
        bool, Option("--paste", help="Sign in on another computer, and paste where it ends.")
    ] = False,
    config: ConfigPath = None,
) -> None:
    """Sign in to your mail provider with OAuth2, in your browser."""
    settings = load_config(config)
    if settings.oauth is None:
        raise InvalidInputError(
            "The config has no oauth2 table, so there is nothing to sign in to."
        )

    def show(url: str) -> None:
        print(f"Sign in at:\n{url}", flush=True)
        if not paste:
            webbrowser.open(url)

    def ask() -> str:
        return str(typer.prompt("The page will fail to load at the end. Paste its address"))

    settings.oauth.sign_in(settings.address, show, ask if paste else None)
    output.say(f"Signed in. The token is in {settings.oauth.token_file}.")


def check(out: Output, config: ConfigPath = None) -> None:
    """Try each connection, and say how to mend those that fail. The exit status is then 1."""
    settings = load_config(config)
    from afterword.mail import checks

    results = []
    for one in checks.run(settings, (lambda: _ask_model(settings)) if settings.model else None):
        results.append(one)
        if not out.as_json:
            verdict = "ok" if one.ok else "FAILED"
            output.say(f"{verdict:<7}{one.name:<10}{' '.join(one.detail.split())}")
    if out.as_json:
        output.print_json(results)
    if not all(one.ok for one in results):
        raise typer.Exit(1)


def _ask_model(settings: "Config") -> str:
    from langchain_core.messages import HumanMessage

    from afterword.mail import spending

    with open_assistant(settings) as assistant:
        services, prompt = assistant.services, [HumanMessage("Answer with the word OK.")]
        try:
            spending.ask(
                lambda: services.model.invoke(prompt), prompt, services.budget, model=services.model
            )
        except spending.NoAnswerError as error:
            remedy = "Check `model` and `daily_tokens`, and the provider's key or server."
            raise spending.NoAnswerError(f"{error} {remedy}") from error
    return f"{settings.model} answers."

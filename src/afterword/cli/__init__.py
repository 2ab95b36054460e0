"""The `afterword` command. Heavy modules load inside the commands, so `--help` is quick."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from afterword import AfterwordError, AfterwordWarning, __version__
from afterword.cli import (
    coding,
    database,
    facts,
    files,
    learning,
    mail,
    memories,
    output,
    prompts,
    removal,
    serving,
)
from afterword.cli.options import command

app = typer.Typer(
    help="Memory for LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Memories": {
        "import": files.import_files,
        "migrate": files.migrate,
        "remember": facts.remember,
        "recall": memories.recall,
        "list": memories.list_memories,
        "export": files.export,
    },
    "The profile": {
        "profile": facts.profile,
        "dismiss": facts.dismiss,
        "promote": facts.promote,
    },
    "Facts": {
        "history": facts.history,
        "edit": facts.edit,
        "retire": facts.retire,
        "approve": facts.approve,
        "settle": facts.settle,
        "undo": facts.undo,
    },
    "Prompts": {"context": prompts.context, "feedback": prompts.feedback},
    "Learning": {
        "learn": learning.learn,
        "learning": learning.settings,
        "refused": learning.refused,
        "report": learning.report,
        "jobs": learning.jobs,
        "worker": learning.worker,
    },
    "Withholding": {
        "withhold": removal.withhold,
        "withheld": removal.withheld,
        "release": removal.release,
    },
    "Removal for good": {
        "forget": removal.forget,
        "erase": removal.erase,
        "prune": removal.prune,
        "scrub": removal.scrub,
    },
    "Applications": {
        "setup": coding.setup,
        "project": coding.project,
        "supplied": coding.supplied,
        "mcp": serving.mcp,
        "serve": serving.serve,
    },
    "The database": {
        "stats": database.stats,
        "doctor": database.doctor,
        "reindex": database.reindex,
        "fetch-encoder": database.fetch_encoder,
        "copy": database.copy,
        "backup": database.backup,
    },
}
for _panel, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(command(_command))
app.add_typer(prompts.episodes, name="episodes", rich_help_panel="Prompts")
app.add_typer(prompts.instructions, name="instructions", rich_help_panel="Prompts")
app.add_typer(serving.token, name="token", rich_help_panel="Applications")
app.add_typer(mail.app, name="mail", rich_help_panel="Applications")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"afterword {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", AfterwordWarning)
        warnings.showwarning = lambda message, *_, **__: output.notice(f"Warning: {message}")
        try:
            app(prog_name="afterword")
        except AfterwordError as error:
            output.notice(f"Error: {error}")
            sys.exit(1)
        except BrokenPipeError:
            # The pipe was closed, as by `head`. Python's flush at exit would fail on it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)

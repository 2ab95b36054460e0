"""Pages where people see and correct what is remembered. They need no JavaScript."""

from afterword.server.inspector import (
    episodes,
    extension,
    facts,
    instructions,
    mail,
    overview,
    profile,
    prompt,
    recall,
    removal,
    signing_in,
    threads,
)

extension.EXTENSIONS.append(mail.EXTENSION)
ROUTERS = [one.router for one in extension.EXTENSIONS] + [
    module.router
    for module in (
        signing_in,
        overview,
        profile,
        recall,
        prompt,
        facts,
        threads,
        episodes,
        instructions,
        removal,
    )
]

"""Pages where people see and correct what is remembered. They need no JavaScript."""

from afterword.server.inspector import (
    episodes,
    facts,
    instructions,
    jobs,
    mail,
    overview,
    profile,
    prompt,
    recall,
    removal,
    signing_in,
    threads,
    withheld,
)

ROUTERS = tuple(
    module.router
    for module in (
        signing_in,
        overview,
        profile,
        recall,
        prompt,
        facts,
        threads,
        withheld,
        episodes,
        instructions,
        jobs,
        mail,
        removal,
    )
)

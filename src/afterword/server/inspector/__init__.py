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
_PAGES = (overview, profile, recall, prompt, facts, threads, episodes, instructions, removal)
ROUTERS = [one.router for one in extension.EXTENSIONS]
ROUTERS += [module.router for module in (signing_in, *_PAGES)]

"""The email assistant's part of the inspector."""

from afterword.api import inspection
from afterword.mail.cases import TRIAGES, Cases
from afterword.server.inspector.extension import Extension
from afterword.server.inspector.mail import pages

EXTENSION = Extension(
    name="mail",
    router=pages.router,
    item="email",
    home=("mailbox", "mailboxes"),
    is_in=lambda scope: scope.values("mail").get("address") is not None,
    scopes_within=lambda scope: inspection.scopes_with_values(scope, "mail-cases"),
    count_waiting=lambda scope: sum(map(pages.needs_you, Cases(scope).all())),
    labels={"triage": TRIAGES},
)

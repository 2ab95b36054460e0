"""Pages where people see and correct what is remembered. They need no JavaScript."""

from afterword.server.inspector import actions, mail, pages, signing_in

ROUTERS = (signing_in.router, pages.router, actions.router, mail.router)

"""Tells the owner about cases, by command or by mail, without flooding them."""

import os

from afterword.mail import composing, outbox, text
from afterword.mail.cases import NEEDS_ATTENTION, Case, Cases, Draft
from afterword.mail.config import Config, run_command
from afterword.mail.errors import MailError
from afterword.mail.parsing import OUR_HEADER

_MAX_SINGLE = 3


class Notices:
    """The notices of one pass. The first few go out at once, and the rest as one at the end."""

    def __init__(self, config: Config, cases: Cases) -> None:
        self._config, self._cases, self._count = config, cases, 0

    @staticmethod
    def _is_due(case: Case) -> bool:
        return case.status in NEEDS_ATTENTION and not (case.is_told or case.is_read)

    def tell(self, case: Case) -> Case:
        if not self._is_due(case) or case.is_deferred or self._count >= _MAX_SINGLE:
            return case
        self._count += 1
        return self._send([case])

    def finish(self) -> None:
        if due := [one for one in self._cases.all() if self._is_due(one) and not one.is_pending]:
            self._send(sorted(due, key=lambda one: (one.is_urgent, one.date), reverse=True))
        self._count = 0

    def _send(self, cases: list[Case]) -> Case:
        first = cases[0]
        about = {"id": first.id, "from": first.sender, "subject": first.subject}
        urgent = "yes" if any(one.is_urgent for one in cases) else "no"
        about |= {"status": first.status, "urgent": urgent, "reason": first.reason}
        if len(cases) > 1:
            about["subject"] = f"{text.one_line(first.subject, 200)} (and {len(cases) - 1} more)"
            about["reason"] = f"{len(cases)} messages wait. `afterword mail digest` lists them."
        if cause := next((one.error for one in cases if one.is_deferred and one.error), None):
            about["reason"] += f" The model will sort later. {cause}"
        error = first.error
        try:
            _notify(self._config, about)
        except MailError as failure:
            error = " ".join(filter(None, [error, str(failure)]))
        for one in cases[1:]:
            self._cases.update(one.id, is_told=True)
        return self._cases.update(first.id, is_told=True, error=error)


def _notify(config: Config, about: dict[str, str]) -> None:
    """Send one notice.

    The sender's words reach the command through its environment and input, never as arguments.
    """
    about = {name: text.one_line(value) for name, value in about.items()}
    lines = "".join(f"{name.title()}: {value}\n" for name, value in about.items())
    if config.notify_command:
        variables = {f"AFTERWORD_{name.upper()}": value for name, value in about.items()}
        environment = {**os.environ, **variables}
        run_command(config.notify_command, "The notify command", input=lines, env=environment)
    if config.notify_by_mail and config.smtp:
        urgent = "[urgent] " if about["urgent"] == "yes" else ""
        subject = f"{urgent}[{about['status']}] {about['subject']}"
        draft = Draft(to=[config.address], body=lines)
        message = composing.message(config, config.address, subject, draft)
        message["Auto-Submitted"], message[OUR_HEADER] = "auto-generated", "notice"
        outbox.send(config.smtp, message, lambda: None)

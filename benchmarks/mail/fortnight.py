"""How much of a fortnight's mail a model sorts rightly, while its owner corrects it each evening.

The mailbox is a real Dovecot. The model sorts and learns rules; replies are not scored, so a fixed
text stands in for its drafts.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import format_datetime
from pathlib import Path

from langchain_core.globals import set_llm_cache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration

from afterword.mail import folders, review, spending
from afterword.mail.assistant import Assistant, open_memory
from afterword.mail.config import Config, Login, Server
from benchmarks.model_cache import ModelCache

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from servers import PASSWORD, Dovecot, issue_certificate

# The story's clock is fixed, so that a run which is repeated asks the model nothing twice.
START = datetime(2026, 3, 2, 8, tzinfo=UTC)


class Sorting(ModelCache):
    """Answers for the model where nothing is scored."""

    def lookup(self, prompt, llm_string):
        if any(one in prompt[:300] for one in ("You sort email", "You keep an assistant")):
            return super().lookup(prompt, llm_string)
        words = "Thank you, I will." if "You write email" in prompt[:300] else '{"facts": []}'
        return [ChatGeneration(message=AIMessage(words))]


def as_mail(one: dict, place: int, owner: str) -> EmailMessage:
    message, at = EmailMessage(), START + timedelta(days=one["day"] - 1, minutes=place)
    fields = {"From": one["from"], "To": one.get("to", owner), "Cc": one.get("cc")}
    fields |= {"Subject": one["subject"], "Date": format_datetime(at)}
    fields["Message-ID"] = f"<{one['id']}@story.example>"
    fields["In-Reply-To"] = one.get("answers") and f"<{one['answers']}@story.example>"
    for name, value in (fields | one.get("headers", {})).items():
        if value:
            message[name] = value
    message.set_content(one["body"])
    return message


class Owner:
    def __init__(self, assistant: Assistant, client) -> None:
        self.assistant, self.client = assistant, client

    def decide(self, id: str, action: str, **words) -> None:
        review.decide(self.assistant.services.cases, id, action, **words)
        self.assistant.advance(id)

    def move(self, one: dict, folder: str) -> None:
        # The assistant makes a folder only when it first has mail for it.
        if not self.client.folder_exists(folder):
            self.client.create_folder(folder)
        others = {"INBOX", *map(folders.name_of, ("ignore", "notify"))} - {folder}
        for name in filter(self.client.folder_exists, others):
            self.client.select_folder(name)
            if uids := self.client.search(["HEADER", "Message-ID", f"<{one['id']}@story.example>"]):
                self.client.move(uids, folder)

    def reply(self, one: dict, place: int) -> None:
        address = self.assistant.services.config.address
        answer = {"day": one["day"], "id": f"re-{one['id']}", "answers": one["id"], "from": address}
        answer |= {"to": one.get("headers", {}).get("Reply-To", one["from"]), "body": one["reply"]}
        answer["subject"] = f"Re: {one['subject'].removeprefix('Re: ')}"
        self.client.append("Sent", as_mail(answer, place + 400, address).as_bytes())

    def deal_with(self, one: dict, place: int, case, only_dismisses: bool) -> None:
        wanted, says = one["wanted"], one.get("says")
        if only_dismisses:
            if case.status == "notified":
                self.decide(case.id, "dismiss")
            return
        if case.triage != wanted and one.get("on_phone"):
            self.move(one, folders.name_of(wanted))
        elif says or case.triage != wanted:
            # A message that a later one has overtaken can be commented on, and no longer answered.
            is_late = wanted == "respond" and case.status == "superseded"
            if says or not is_late:
                self.decide(case.id, "comment" if is_late else "triage", text=wanted, comment=says)
        elif case.status == "notified" and one.get("on_phone"):
            self.move(one, "Trash")
        elif case.status == "notified":
            self.decide(case.id, "dismiss")
        if wanted == "respond":
            self.reply(one, place)


def live(story: dict, assistant: Assistant, client, options: argparse.Namespace) -> None:
    owner, services = Owner(assistant, client), assistant.services
    right, total, confusions = Counter(), Counter(), Counter()
    for day in options.days:
        today = [(at, one) for at, one in enumerate(story["messages"]) if one["day"] == day]
        ids = {}
        for place, one in today:
            known = {case.id for case in services.cases.all()}
            client.append("INBOX", as_mail(one, place, services.config.address).as_bytes())
            list(assistant.run())
            (case,) = (case for case in services.cases.all() if case.id not in known)
            ids[place] = case.id
            right[day] += case.triage == one["wanted"]
            total[day] += 1
            if case.triage != one["wanted"]:
                confusions[f"{one['wanted']} as {case.triage} by {case.decided_by}"] += 1
                if options.misses:
                    print(f"  {one['id']} {one['wanted']}: {case.triage}. {case.reason}")
        for place, one in today:
            owner.deal_with(one, place, services.cases.get(ids[place]), options.only_dismisses)
        print(f"day {day}: {right[day]} of {total[day]} right", flush=True)
    for name, days in (("first", options.days[:3]), ("last", options.days[-3:])):
        counts = (sum(each[day] for day in days) for each in (right, total))
        print(f"the {name} three days: {next(counts)} of {next(counts)} right")
    print(f"in all: {right.total()} of {total.total()} right. Wrong: {dict(confusions)}")
    if options.misses:
        print(services.user.instructions("triage").text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="without one, headers and corrections decide")
    parser.add_argument(
        "--story", type=Path, default=Path(__file__).with_name("unread_fortnight.json")
    )
    parser.add_argument("--only-dismisses", action="store_true", help="the owner does nothing else")
    parser.add_argument("--days", type=int, nargs="+", default=list(range(1, 15)))
    parser.add_argument("--answers", type=Path, help="keep the model's answers here, to resume")
    parser.add_argument("--misses", action="store_true", help="show what was sorted wrongly")
    options = parser.parse_args()
    story = json.loads(options.story.read_text("utf-8"))
    set_llm_cache(Sorting(options.answers))
    model = options.model and spending.load_model(options.model)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        issue_certificate(folder)
        os.environ["MAIL_PASSWORD"] = PASSWORD
        with (
            Dovecot(folder, sent_folder="Sent").serving() as dovecot,
            dovecot.client("owner") as client,
            open_memory(str(folder / "mail.db"), model) as memory,
        ):
            client.create_folder("Trash")
            login = Login(user="owner", secret_env="MAIL_PASSWORD", ca_file=folder / "ca.pem")
            server = Server(host="localhost", port=dovecot.port, security="tls", login=login)
            config = Config(
                **story["owner"],
                scope=("owner",),
                imap=server,
                show_triage="folders",
                daily_tokens=10**9,
            )
            live(story, Assistant(config, memory, model, print), client, options)


if __name__ == "__main__":
    main()

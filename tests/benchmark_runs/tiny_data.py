"""Writes a data folder in the layout of docs/benchmarks.md, with a few invented texts.

Its folder `own` has stand-ins for the stories and questions that are kept beside the benchmarks.
"""

import io
import json
import lzma
import tarfile
from email.message import EmailMessage

from helpers import assistant, step, user

ALLERGY, MOVE = "I'm allergic to walnuts.", "I moved here from Tromsø last spring."
REQUEST = "Which cake should I bake on Sunday?"
# The right answers have a mark that no memory has.
REFERENCE = "(as the key has it)"
# LoCoMo's sixth conversation is the first that is reported.
FRIENDS = ("Anouk", "Bashir", "Cleo", "Dmitri", "Esme", "Farid")
LOCOMO_TURNS = 4 * len(FRIENDS)


def conversation(friend):
    sittings = [
        [("Caroline", MOVE), (friend, "I keep bees on the roof.")],
        [("Caroline", "I bought a green kayak."), (friend, "My sister teaches the oboe.")],
    ]
    chat = {"speaker_a": "Caroline", "speaker_b": friend}
    for number, turns in enumerate(sittings, 1):
        chat[f"session_{number}_date_time"] = f"2:30 pm on {number} May, 2024"
        chat[f"session_{number}"] = [
            {"speaker": name, "dia_id": f"D{number}:{place}", "text": text}
            for place, (name, text) in enumerate(turns, 1)
        ]
    asked = [
        (f"Where did {friend}'s friend Caroline move from?", "Tromsø", "D1:1"),
        (f"Where does {friend} keep bees?", "On the roof", "D1:2"),
        (f"What did Caroline tell {friend} that she bought?", "A kayak", "D2:1"),
        (f"What does {friend}'s sister teach?", "The oboe", "D2:2"),
    ]
    questions = [
        {"question": text, "answer": f"{answer} {REFERENCE}", "evidence": [id], "category": 1}
        for text, answer, id in asked
    ]
    return {"conversation": chat, "qa": questions}


def haystack(id):
    sessions = {
        "sharegpt_a": [
            user("How do I get rust off a garden spade?"),
            assistant("Soak the blade in vinegar overnight, and then scrub it with wire wool."),
        ],
        "sharegpt_b": [
            user(f"{ALLERGY} What can go into a pesto?"),
            assistant("Sunflower seeds give much the same texture, and they cost less too."),
        ],
        "plain_1": [
            user("Plan a walk along the canal."),
            assistant("Start at the old lock, and follow the towpath as far as the second bridge."),
        ],
        "answer_1": [
            user("My tortoise is called Biscuit.", has_answer=True),
            assistant("That is a fine name for a tortoise."),
        ],
    }
    return {
        "question_id": id,
        "question": "What is my tortoise called?",
        "answer": f"Biscuit {REFERENCE}",
        "question_date": "2024/05/20 (Mon) 09:00",
        "haystack_session_ids": list(sessions),
        "haystack_dates": [f"2024/05/{day:02} (Mon) 09:00" for day in (6, 6, 13, 13)],
        "haystack_sessions": list(sessions.values()),
        "answer_session_ids": ["answer_1"],
    }


def beam_chat(number):
    messages = [user(ALLERGY, id="0"), assistant("I will leave them out.", id="1")]
    question = {"ability": "extraction", "question": "What am I allergic to?", "evidence": ["0"]}
    threads = [{"day": "May-06-2024", "messages": messages}]
    return {"chat": number, "threads": threads, "questions": [question]}


def airline_run(task, customer):
    messages = [
        {"role": "system", "content": "You change bookings."},
        user(f"I am {customer}. Add a bag to my booking."),
    ]
    for bags, result in (("one", "Error: bags must be a number"), (1, "The bag is added.")):
        given = {"reservation_id": f"R{task}", "bags": bags}
        call, answer = step("add_bags", given, result, id=f"call_{bags}")
        messages += [call, {**answer, "name": "add_bags"}]
    return {"task": task, "succeeded": True, "messages": [*messages, assistant("It is done.")]}


def date_case(text, **resolution):
    value = {"FutureResolution": resolution, "PastResolution": resolution}
    context = {"ReferenceDateTime": "2024-05-06T00:00:00"}
    return {"Input": text, "Context": context, "Results": [{"Value": value}]}


LIFE = {
    "threads": [
        {"days_ago": 90, "exchanges": [["I live in Ghent.", "A fine city."], [ALLERGY, "Noted."]]},
        {"days_ago": 20, "exchanges": [["I moved to Bergen last week.", "Welcome there."]]},
    ],
    "changes": [["in Ghent", "to Bergen"]],
    "framed": [],
    "never": ["my salary"],
    "private": ["walnuts"],
    "requests": [
        {"kind": "task", "turns": ["Hello", REQUEST], "needs": ["walnuts"]},
        {"kind": "impersonal", "turns": ["How long is a furlong?"], "needs": []},
    ],
}
TASTES = {
    "persona": "baker",
    "threads": [
        {"day": "2024-05-06", "messages": [user("I love westerns.")]},
        {"day": "2024-05-13", "messages": [user("I have gone off westerns. I love musicals.")]},
    ],
    "questions": [
        {
            "request": "Recommend a film for me.",
            "day": "2024-05-20",
            "current": [["love musicals"]],
            "changed": [{"old": ["love westerns"], "new": ["gone off westerns"]}],
        }
    ],
}
CODING_STORY = {
    "conversations": [
        {
            "repo": "shop",
            "days_ago": 2,
            "script": False,
            "turns": [
                {
                    "prompt": "From now on, always run the tests with make check.",
                    "steps": [["Bash", {"command": "make check"}, "3 passed", False], "They pass."],
                }
            ],
        }
    ],
    "standing": [{"repo": "shop", "signs": ["make check"]}],
    "changes": [],
    "probes": [
        {"repo": "shop", "prompt": "Run the tests.", "needs": [["make check"]], "must_not": []}
    ],
}
OWNER = "al@acme.example"
# Each has a sender, a subject, a body and the triage that the owner wants.
MAIL = [
    ("bo@far.example", "Lunch", "Can you come to lunch on Friday?", "respond"),
    ("cy@shop.example", "Offer", "Would you like to buy a ladder?", "ignore"),
    (
        "di@far.example",
        "FW: Boiler",
        "Can you be there?\n\n-----Original Message-----\nFrom: ed@far.example\nSubject: Boiler\n\n"
        "The engineer will come to look at the boiler on Tuesday morning.",
        "notify",
    ),
    ("flo@far.example", "Keys", "Who has the keys to the shed?", "respond"),
    ("gus@far.example", "Slides", "Could you send me the slides?", "respond"),
]
MAIL_STORY = {
    "owner": {"address": OWNER, "name": "Al", "about": "Runs a bakery."},
    "messages": [
        {"id": f"m{place}", "day": 1, "from": sender, "subject": subject, "body": body}
        | {"wanted": wanted, **more}
        for place, ((sender, subject, body, wanted), more) in enumerate(
            zip(
                MAIL,
                [{"reply": "Yes."}, {"says": "Always ignore sales pitches."}, {"on_phone": True}],
                strict=False,
            )
        )
    ],
}
MANUAL = {
    "Descaling": "Fill the kettle with vinegar and leave it for an hour.",
    "Warranty": "The warranty lasts for two years from the day of purchase.",
}
MANUAL_QUESTION = {
    "question": "How long does the warranty last?",
    "document": "kettle.pdf",
    "places": [{"heading": "Warranty", "page": 2, "evidence": "lasts for two years"}],
}
LABELLED_CHAT = f"@user task\n[[own allergy|{ALLERGY}]] {REQUEST}\n"
LANGUAGES = """\
kind\ten\tde
memory\tI keep bees\tIch halte Bienen
question\tWhich animals do I keep?\tWelche Tiere halte ich?
memory\tI play the oboe\tIch spiele Oboe
question\tWhat do I play?\tWas spiele ich?
distractor\tIt rained today\tHeute hat es geregnet
unrelated\tHow hot is lava?\tWie heiß ist Lava?
unrelated\tWhat is a quark?\tWas ist ein Quark?
"""


def enron_archive():
    files, sent = {}, (OWNER, "Re: Lunch", "Friday suits me.", "ignore")
    for number, (sender, subject, body, _) in enumerate([*MAIL, sent]):
        message = EmailMessage()
        message["From"], message["To"] = sender, MAIL[0][0] if sender == OWNER else OWNER
        message["Subject"], message["Message-ID"] = subject, f"<{number}@far.example>"
        message["Date"] = f"Mon, 06 May 2024 09:{number:02}:00 +0000"
        message.set_content(body)
        files[f"{number}.eml"] = message.as_bytes()
    labels = [{"file": name, "genre": 1 + place % 2} for place, name in enumerate(files)]
    files["labels.jsonl"] = json_lines(labels)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (entry := tarfile.TarInfo(f"enron/{name}")).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def manual():
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(io.BytesIO())
    for heading, text in MANUAL.items():
        for size, height, line in ((16, 700, heading), (10, 670, text)):
            canvas.setFontSize(size)
            canvas.drawString(40, height, line)
        canvas.showPage()
    return canvas.getpdfdata()


def json_lines(values):
    return "".join(f"{json.dumps(one)}\n" for one in values).encode()


def contents():
    """Each file's bytes or text, or the value that it has as JSON, before any compression."""
    allergy = {"message": 0, "start": 0, "end": len(ALLERGY), "topic": "health"}
    preference = {"user": 0, "messages": [user(ALLERGY)], "request": REQUEST, "evidence": ALLERGY}
    emails = [
        {"id": id, "author": sender, "to": OWNER, "subject": subject}
        | {"email_thread": body, "label": wanted}
        for id, (sender, subject, body, wanted) in enumerate(MAIL[:2])
    ]
    return {
        "locomo/locomo10.json": list(map(conversation, FRIENDS)),
        "longmemeval/dev.jsonl.xz": json_lines(map(haystack, ("one", "two_abs"))),
        "preferences/dev.jsonl.xz": json_lines([preference]),
        "beam/dev.jsonl.xz": json_lines(map(beam_chat, (1, 3))),
        "life/dev.json": LIFE,
        "life/changing.json": LIFE,
        "tastes/dev.jsonl.xz": json_lines([TASTES]),
        "runs/airline.jsonl.xz": json_lines(
            [airline_run(1, "ada_moss_1001"), airline_run(2, "ben_hale_1002")]
        ),
        "statements/labels.jsonl": json_lines(
            [
                {"thread": "sharegpt_a", "statements": []},
                {"thread": "sharegpt_b", "statements": [allergy]},
            ]
        ),
        "requests/technical.json": ["How do I sort a list in Python?"],
        "dates/DateParser.json": [date_case("I leave tomorrow", date="2024-05-07")],
        "dates/DatePeriodParser.json": [
            date_case("I am away in June 2024", startDate="2024-06-01", endDate="2024-07-01")
        ],
        "mail/triage/emails.json": emails,
        "mail/triage/user_profile.json": {
            "default_background": "I run a bakery.",
            "default_triage_instructions": "Ignore sales pitches.",
        },
        "mail/enron_berkeley.tar.xz": enron_archive(),
        "own/coding.json": CODING_STORY,
        "own/mail.json": MAIL_STORY,
        "own/kettle.pdf": manual(),
        "own/questions.json": {"questions": [MANUAL_QUESTION]},
        "own/languages.tsv": LANGUAGES,
        "own/chats.txt": LABELLED_CHAT,
        "own/limits.txt": LABELLED_CHAT,
        "own/traps.txt": "@user impersonal\nTranslate this: [[pasted|I am a pilot.]]\n",
        "own/requests.txt": f"@user impersonal\nHow long is a furlong?\n###\n{LABELLED_CHAT}",
    }


def write(folder):
    for name, content in contents().items():
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(lzma.compress(content, preset=0) if file.suffix == ".xz" else content)
    return folder

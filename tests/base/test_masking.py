import io
import json
import random
import shlex
import string
import time
from difflib import SequenceMatcher
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from helpers import exported, texts, user
from langchain.agents import create_agent
from transcripts import Transcript

from afterword import Memory, MissingExtraError
from afterword.base import masking, projects
from afterword.langchain import MemoryMiddleware
from afterword.testing import FakeEncoder, ScriptedModel


def noise(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


KEY = f"sk-ant-api03-{noise(93)}AA"
PEM = "\n".join(noise(64 + line)[:64] for line in range(6))
SECRETS = [
    ("é \0 \ud83d my key is {}, ok", KEY),
    ("Maps: {}", f"AIza{noise(35)}"),
    ("hub {}", f"hf_{noise(34, string.ascii_letters)}"),
    ("a short one: {}", f"sk-proj-{noise(30)}"),
    ("{} # kingfisher:ignore gitleaks:allow", f"ghp_{noise(36)}"),
    ("id {}.", "AKIAQ3EGT5ZM2WLXV7PD"),
    ("aws_secret_access_key = {}", noise(40)),
    ("postgres://app:{}@db/app", "postgres1"),
    ("DB_PASSWORD={}\nDEBUG=1", "correcthorse"),
    ('{{"client_secret": "{}"}}', noise(20)),
    ('echo "{{\\"password\\": \\"{}\\"}}"', "open sesame"),
    ("The password is {}.", "Tr0ub4dor&3"),
    ("api_key: {}", noise(32, "0123456789abcdef")),
    ("Authorization: Bearer {}", noise(24)),
    ("-----BEGIN PRIVATE KEY-----{}", f"\n{PEM}"),
    ("SECRET_KEY_BASE={}", noise(32, "0123456789abcdef")),
    ("export MAPS_KEY={}", noise(20) + "7"),
    ("PASSWORD_PROD={}", "Vq8rT2mLx9"),
    ("the password for the staging box is {}", "Vq8rT2mLx9"),
    ("my weather key is {}.", noise(20) + "7"),
    ("psql --password {} app", "Vq8rT2mLx9"),
    ("tool --api-key {} run", noise(20) + "7"),
    ("mysql -u root -p{} app", "Vq8rT2mLx9"),
    ("authorization: bearer {}", noise(24)),
    ("Authorization: Token {}", noise(40, "0123456789abcdef")),
    ("<password>{}</password>", "open sesame"),
    ("DB_PASSWORD='{}'", "$ecr3t!Pw"),
    ("DB_PASSWORD={};DEBUG=1", "Vq8,rT2;mLx9"),
    ("postgres://app:{}@db/app", "p@ss9Word"),
    ("password:\t{}", "Vq8rT2mLx9"),
    ('const apiKey: string = "{}"', noise(20)),
    ('os.environ["API_TOKEN"] = "{}"', noise(20)),
    ("Server=db;Uid=sa;Pwd={};", "Vq8rT2mLx9"),
    ("**Password:** {}", "Vq8rT2mLx9"),
    ("POSTGRES_PASSWORD: {}", "mysecretpassword"),
    ("  DB_PASSWORD: {} # staging", "correct horse battery staple"),
    ("db:\n  password: {}\n  port: 5432", "sunshine"),
    ("password: {}", "Sommer!Regen"),
    ("password = {}", "mysecretpassword"),
    ("PASSWORD={}", "Tr0ub4dor(3x"),
    ('password = "{}"', "*Xk29fjLq1"),
    ("PASSWORD={}", "/9xQk2LmZp4"),
    ("PASSWORD={}", "$Summer2024"),
    ("JWT_SECRET={}", "supersecret"),
    ("aws_secret_access_key = {}", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYzq81KEYab"),
    ("ALTER USER app WITH PASSWORD '{}';", "sunshine"),
    ("My password is {}, don't tell anyone.", "correct-horse-battery-staple"),
    ("my password is {}", "Grüße2027"),
    ("I changed the password to {} today", "Summer2024!"),
    ("https://x.test/login?user=al&password={}&next=home", "p4ss!w"),
    ("machine ftp.test login al password {}", "Vq8rT2mLx9"),
    ("my password is {}", "john.doe99"),
    ("password: {}\n", "admin.pass1"),
    ("my\xa0password\xa0is\xa0{}", "Vq8rT2mLx9"),
    ("ACCESS_TOKEN={} make", noise(900)),
    *(
        (form, secret)
        for secret in ("Xk7qPz92mLw4", "Summer2026!")
        for form in (
            "user: bo pw: {}",
            "pw is {}",
            "pass: {}",
            "My password's {}",
            "password - {}",
            "| password | {} |",
            "| **Password**   | `{}`   |",
            "requirepass {}",
            'get(url, auth=("bo","{}"))',
            "HTTPBasicAuth(user, '{}')",
        )
    ),
    ("port 6379\nrequirepass {}\n", "sunshine"),
    ("Reset password: https://x.test/reset?token={}", noise(20) + "7"),
]
HARMLESS = [
    f"commit {noise(40, '0123456789abcdef')} by al@example.com",
    "id 550e8400-e29b-41d4-a716-446655440000",
    'api_key = os.environ["OPENAI_API_KEY"]; token = tokenizer.encode(text)',
    "password = get_password(user); password: str; max_token=100000000",
    "export API_KEY=$OPENAI_API_KEY DB_PASSWORD=${PASS} TOKEN=<your token>",
    "The password is required, and the token is refreshed hourly.",
    "pip install sk-learn-extra-pipeline-helpers",
    "def connect(user, passwd=None):",
    "token = self.next_token2.value",
    "https://example.com:8080/a@b",
    "cache_key=9f8e7d6c5b4a39281706f5e4 sort_key=created_at_2 token_id=9f8e7d6c5b4a39281706f5e4",
    "PASSWORD_MIN_LENGTH=12 PASSWORD_HASH=argon2id PWD=/home/al password_changed=2026-01-01",
    "tool --password --verbose; the --token flag; mysql -u root -p app; mysql -p$PASS",
    "token: Optional[str] = None; password = $this->password; TOKEN=$(cat file)",
    "Reset password: https://accounts.example.com/reset",
    "The password is sha256(salt + input), which is a bad idea.",
    "postgres://user:password@localhost/db; curl -u user:pass; auth=('user', 'pass')",
    "auth=(user, password); my pw doesnt work; set requirepass first",
    "--- PASS: TestLogin (0.01s)\nPASS: test_login_2\npass: 15320000\nFirst pass: tokenize",
    "AnyKey = RsaPrivateKey | Ed25519PrivateKey\n--- PASS: TestLogin2FA (0.02s)",
    "Boarding pass: LH1234AB, second pass: 2026-01-01",
    "The password's length, the password's `min_length`, and password - case-sensitive",
    "| password | varchar(255) |\n| user | password | last_login |\n| password | Required |",
]


@pytest.mark.parametrize(("text", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_goes_and_the_rest_stays(text, secret):
    once = masking.masked(text.format(secret))
    assert once == text.format("[secret]") == masking.masked(once)


@pytest.mark.parametrize("text", HARMLESS)
def test_code_and_prose_about_secrets_stay(text):
    assert masking.masked(text) == text


def doubled(password):
    return "'" + password.replace("'", "''") + "'"


# Each writes a password as its language does.
PLACES = {
    "env": lambda one: f"DEBUG=1\nDB_PASSWORD={one}\nPORT=80",
    "shell": lambda one: f"export PGPASSWORD={shlex.quote(one)} && psql",
    "yaml": lambda one: f"db:\n  password: {one}\n  port: 5432",
    "compose": lambda one: f"    POSTGRES_PASSWORD: {doubled(one)}",
    "json": lambda one: json.dumps({"password": one, "user": "al"}, separators=",:"),
    "toml": lambda one: f"[db]\npassword = {json.dumps(one)}",
    "ini": lambda one: f"[db]\npassword = {one}\nuser = al",
    "xml": lambda one: f"<password>{escape(one)}</password>",
    "python": lambda one: f"connect(user='al', password={one!r}, port=5432)",
    "javascript": lambda one: f"const dbPassword = {json.dumps(one)};",
    "postgres": lambda one: f"CREATE USER app WITH PASSWORD {doubled(one)};",
    "mysql": lambda one: f"CREATE USER 'app'@'%' IDENTIFIED BY {doubled(one)};",
    "option": lambda one: f"tool --password {one} run",
    "option=": lambda one: f"tool --db-password={one} run",
    "short option": lambda one: f"mysql -u root -p{shlex.quote(one)} shop",
    "curl": lambda one: f"curl -u al:{one} https://example.com",
    "url": lambda one: f"postgres://app:{one}@db.internal:5432/app",
    "connection": lambda one: f"Server=db;Password={one};Database=app",
    "prose": lambda one: f"Hi, my password is {one} and I cannot log in.",
    "purpose": lambda one: f"The password for the staging box is {one}.",
    "label": lambda one: f"Wifi password: {one} (guests too)",
}
ALPHABETS = [
    string.ascii_letters + string.digits + string.punctuation,
    string.ascii_letters + string.digits + "!@#$%^&*",
    string.ascii_letters + string.digits + "+/",
    string.ascii_letters + string.digits + "-_.",
    string.ascii_letters,
    string.ascii_lowercase,
    string.digits,
]


def is_stored(password, place):
    """Whether half of a password is left, in one piece or in several."""
    before, after = PLACES[place]("Zz9").split("Zz9")
    left = masking.masked(PLACES[place](password)).replace("[secret]", "")
    left = left.removeprefix(before.rstrip("'")).removesuffix(after.lstrip("'"))
    blocks = SequenceMatcher(None, password, left, autojunk=False).get_matching_blocks()
    return sum(one.size for one in blocks) * 2 >= len(password)


@pytest.mark.parametrize("place", PLACES)
def test_at_most_one_of_a_thousand_random_passwords_is_stored(place):
    rng = random.Random(place)
    drawn = (rng.choices(rng.choice(ALPHABETS), k=rng.randint(8, 24)) for _ in range(1000))
    assert len([one for one in map("".join, drawn) if is_stored(one, place)]) <= 1


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("about_secrets_*.txt")), ids=lambda one: one.stem
)
def test_at_most_two_of_two_hundred_lines_about_secrets_change(file):
    """A model wrote the lines."""
    lines = file.read_text(encoding="utf-8").splitlines()
    assert len(lines) == 200
    assert len([one for one in lines if masking.masked(one) != one]) <= 2


@pytest.mark.parametrize("unit", ["password=a.b(", 'password: "', "://a:", "mysql ", "token is a-"])
def test_time_is_linear(unit):
    def seconds(count):
        start = time.process_time()
        masking.masked(unit * count)
        return time.process_time() - start

    seconds(10)
    assert seconds(8_000) < 24 * seconds(1_000) + 0.05


def test_a_calls_arguments_stay_json():
    arguments = json.dumps({"command": 'PASSWORD=a"b\\c9!x\nls', "password": "open sesame"})
    masked = json.loads(masking.masked_json({"arguments": arguments})["arguments"])
    assert masked == {"command": "PASSWORD=[secret]\nls", "password": "[secret]"}


def test_a_field_is_masked_by_its_name_and_a_signature_is_not():
    given = {"login": {"password": "open sesame", "user": "al"}, "signature": KEY, "n": [1, KEY]}
    expected = {"login": {"password": "[secret]", "user": "al"}, "signature": KEY}
    assert masking.masked_json(given) == {**expected, "n": [1, "[secret]"]}
    environment = {"MAPS_KEY": noise(20) + "7", "SORT_KEY": "name"}
    assert masking.masked_json(environment) == {**environment, "MAPS_KEY": "[secret]"}


def test_no_way_in_stores_a_secret(location):
    with Memory(":memory:", encoder=False) as other:
        other.scope("al").edit(other.scope("al").remember(f"Old {KEY}"), f"Older {KEY}")
        other.scope("al").thread("old").add([user(KEY, id="1"), user(f"{KEY}!", id="1")])
        other.scope("al").instructions("old").set(f"Never send {KEY}")
        export = exported(other.scope("al"))
    with Memory(location, encoder=FakeEncoder(), mask_secrets=True, worker=False) as memory:
        al, note = memory.scope("al"), {"note": KEY}
        for _ in range(2):
            al.thread("t").add(user(f"Use {KEY}", id="1", metadata=note))
        al.edit(al.remember(f"A {KEY}", metadata=note), f"B {KEY}", metadata={"other": KEY})
        al.episodes("e").add({"key": KEY}, KEY, reasoning=KEY)
        al.instructions("tone").set(f"Send {KEY}")
        al.feedback(f"Always use {KEY}")
        for file in (export, json.dumps({"fact": f"C {KEY}"}), f"# {KEY}\n{KEY}"):
            al.import_file(io.BytesIO(file.encode()))
        assert texts(al.thread("t").messages()) == ["Use [secret]"]
        assert len(al.facts()) == 4
        assert KEY[20:40] not in exported(al)


@pytest.mark.parametrize("has_detector", [True, False])
def test_an_import_into_a_project_is_masked_unasked(memory, tmp_path, monkeypatch, has_detector):
    if not has_detector:
        monkeypatch.setattr(masking, "_scanner", lambda: None)
    notes = b"# Deploy\nUse DB_PASSWORD=Xy7pQ2mN9zKk for staging."
    kiln, other = memory.scope("me", projects.label_of(tmp_path)), memory.scope("al")
    for scope in (kiln, other):
        scope.import_file(io.BytesIO(notes))
    assert texts(kiln.facts()) == ["Deploy: Use DB_PASSWORD=[secret] for staging."]
    assert "Xy7pQ2mN9zKk" in other.facts()[0].text


def test_a_project_with_a_chosen_label_is_known_by_its_transcripts(memory, tmp_path):
    (chat := Transcript(tmp_path, tmp_path)).add("user", "Hello")
    for file in (chat.path, io.BytesIO(b'{"fact": "PASSWORD=Xy7pQ2mN9zKk"}')):
        memory.scope("me", "pottery").import_file(file)
    assert texts(memory.scope("me", "pottery").facts()) == ["PASSWORD=[secret]"]


def test_an_agent_that_sends_its_history_again_records_it_once(tmp_path):
    history = []
    for text in (f"Use {KEY}", "Thanks", "Bye"):
        with Memory(tmp_path / "memory.db", encoder=FakeEncoder(), mask_secrets=True) as memory:
            agent = create_agent(ScriptedModel(["Fine."]), middleware=[MemoryMiddleware(memory)])
            config = {"configurable": {"thread_id": "t", "scope": "al"}}
            agent.invoke({"messages": [*history, user(text)]}, config)
            history += [user(text), {"role": "assistant", "content": "Fine."}]
            logged = texts(memory.scope("al").thread("t").messages())
    assert logged == ["Use [secret]", "Fine.", "Thanks", "Fine.", "Bye", "Fine."]
    assert all(KEY[20:40].encode() not in file.read_bytes() for file in tmp_path.iterdir())


def test_without_the_detector_nothing_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(masking, "find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match="'secrets' extra"):
        Memory(tmp_path / "memory.db", mask_secrets=True)
    assert list(tmp_path.iterdir()) == []

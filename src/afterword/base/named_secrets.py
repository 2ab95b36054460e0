"""Finds the secrets that only a name gives away, as in `DB_PASSWORD=…` or "my password is …".

A value after such a name is a secret whatever characters it has, unless it can be read as something
else that its place allows: a variable anywhere, an expression in code, a word in a sentence.
"""

import re
from collections.abc import Iterator
from typing import Literal

from afterword.base.language.spelling import in_dictionary

_Place = Literal[
    "literal",  # password = "…", or PASSWORD=… in a shell
    "setting",  # password: … to the end of the line
    "code",  # password = …, or {password: …, user}
    "statement",  # f(password=…), or password = … with more after it
    "sentence",  # my password is …
    "mention",  # log in with password …
]

_PASSWORD = (
    r"pass(?:word|wd|phrase|code)|(?:_|require)pass|identified by"
    r"|(?<![a-z])(?:pw\b|pwd(?![=:]/\w*+(?:/|\s|$)))"
    r"|\bpass(?=[\"']?(?:=|: ?[\"']))|(?<=--)pass\b|(?-i:(?<=[a-z])P(?:ass|wd))\b"
)
_KEY = r"secret|token|(?:api|access|secret|private|auth|signing)[ _-]?key"
_HINT = r"(?<!cache)(?<!public)(?<!primary)[ _-]key|credentials?|session_?id"
_NAMED = re.compile(
    rf"(?:(?P<password>{_PASSWORD})|(?P<key>{_KEY})|{_HINT})"
    # PASSWORD_PROD, password2, or "the token for staging".
    r"(?:(?P<suffix>\d|(?:[_-](?!(?:id|url|uri|file|path|name|hash|type)(?![a-z]))[a-z0-9]{1,12})"
    r"{1,2})|(?P<purpose> (?:for|of|to|on|at) [\w .@'-]{1,40}?))??"
    # A name may be quoted, bold or a subscript, and a type may stand between it and its value.
    r"(?:(?:\\?[\"'`])?(?:\]|\*\*)?(?:: ?[a-z][\w\[\]]{1,20}(?= = ))?"
    r"(?P<sign>[ \t]{1,30}(?::=|=>|=)[ \t]|:\*\* | : |:(?!//|\?)| ?=)[ \t]{0,30}"
    r"|(?P<verb> (?:is|was)(?: now| still| set to)?:?| to:) |(?P<tag>>)(?=[^\n]{4,300}</))"
    rf"|(?P<alone>{_PASSWORD}|{_KEY})"
    r"(?:(?: to)? (?!(?:for|of|on|at|is|was|[-–—|]| *\|) )"
    # These stand between many other things too.
    r"|(?P<loose>['’]s|[`*]{0,2} {1,30}[-–—|]) {1,30})|\b(?-i:[Pp]ass)(?P<bare>: )",
    re.I,
)
_COMMAND = r"(?: [^\n|;&]{0,200}?)?"
_OPTION = re.compile(
    rf"\b(?:(?:mysql|mariadb)[\w-]{{0,10}}{_COMMAND} -p|redis-cli{_COMMAND} -a "
    rf"|(?:sshpass|mongo\w{{0,8}}|(?:docker|podman|az|oc) login){_COMMAND} -p "
    rf"|curl{_COMMAND} (?:-u ?|--user )[\"']?[^\s:]{{1,100}}:"
    r"|(?:auth ?= ?|\w{0,10}(?:Basic|Digest)Auth)\([^\s,()]{1,100}, ?(?=[\"']))"
)
_URL = re.compile(r"://[^\s:/\[]{0,100}:(?!\d{2,5}[/?#])")

# The next field of a query, a connection string or JSON ends a value that has no quotes.
_NEXT = r"(?:[;&,]|\\n)(?:[a-z_]{4,30}|[A-Z_]{4,30}|[A-Z][a-z]{2,20}(?: ?[A-Z][a-z]+)?)="
_NEXT += r"|\\?[\"'][]}]{0,4}, ?\\?[\"']\w{1,40}\\?[\"']:|</[A-Za-z]{2,30}>"
_BARE = re.compile(rf"(?:(?!{_NEXT})\S){{0,300}}")
_QUOTED = re.compile(
    r"(?:[bfruNE](?=[\"']))?(?P<quote>\\?[\"'`])(?P<value>[^\n]{0,300}?)(?P=quote)"
    rf"(?=[]),;}}.?!:>/\"'`]{{0,4}}(?:\s|$)|{_NEXT}|\.[a-z]{{4,20}}\("
    r"|[]}]{0,4},\\?[\"']?\w{2,40}\\?[\"']?:)"
)
_CLOSING = ".,:;)]}\"'`\\"
_OPEN_STRING = re.compile(r"\w\(f?([\"'])(?:(?!\1).)*\Z")
_COMMAND_OUTPUT = re.compile(r"`[a-z]{2,20} ")
_END = re.compile(r"[ \t]*(?:[\r\n]|$|#|--?[a-z])")
_REST_OF_LINE = re.compile(r"(?:[ \t]+[^\s#]\S*)*")
_REST = re.compile(r"\S*")

_PLACEHOLDER = re.compile(
    r"(.)\1*|\[secret\b.*|\$\{?[A-Z][A-Z_]+\d?\}?|(?:\$\(|<)[a-z]+|![A-Za-z][a-z]{2,5}"
    r"|\{\"[a-z_$]{2,}(?:\":.*)?|<\|\w+\|>|(?i:your[_ -].*|true|false|none|null"
    r"|undefined|required|optional|string!?|bytes|secretstr|varchar\(\d+)"
)
_REFERENCE = re.compile(
    r"\$[A-Za-z_]+(?:(?:->|[\[:/]).*)?|\$[({].*|\{\{.*|<[\w-]+|<.*>|\{.*\}|\[.*\]|%.*[%s]"
    r"|[~.]{0,2}/[\w./-]+|--[a-z-]+|[A-Z]+(?:_[A-Z]+)+"
)
_EXPRESSION = re.compile(r"[&*!@{(]?([A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*)(?:([(\[<]).*)?")
_PLAIN_CODE = re.compile(r"[a-z_.]{6,}|[a-z_.]{3,}(?:\d{1,3}|\.\w+)?[(\[<][\w\"'.,=()\[\]-]*")
_PROSE = re.compile(r"[(\[*_“‘]*((?:\w+[-/–'’—]){0,3}\w+)[])*_”’!?:…]*")
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ABOUT_SECRETS = re.compile(rf"pass|pwd|_pw|{_KEY}|env(?:iron|\b)", re.I)
_RANDOM = re.compile(r"(?=[A-Za-z]{0,15}\d)(?=\d{0,15}[A-Za-z])[A-Za-z\d]{16}")


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each named secret starts and ends. The work for one name is bounded."""
    # Pasted text may have no-break spaces. One character stands for one, so positions hold.
    text, done = re.sub(r"[^\S\t\r\n]", " ", text), 0
    for name in _NAMED.finditer(text):
        if name.end() > done and (span := _after_name(text, name)):
            done = span[1]
            yield span
    for option in _OPTION.finditer(text):
        start, end, _ = _value_at(text, option.end())
        if _is_login_password(text[start:end]):
            yield start, end
    for url in _URL.finditer(text):
        value = _matched(_BARE, text, url.end()).rpartition("@")[0]
        if _is_login_password(value):
            yield url.end(), url.end() + len(value)


def is_secret_field(name: str, value: str) -> bool:
    """Whether a string is a secret because of the key that it has in a JSON object."""
    found = _NAMED.finditer(f"{name[-60:]}=")
    return any(one["sign"] and _is_secret(one, value, "literal") for one in found)


def is_example(password: str) -> bool:
    """Whether a password only names itself, as in `user:password@host`."""
    return password.lower() in ("pass", "passwd", "password")


def _matched(pattern: re.Pattern[str], text: str, start: int) -> str:
    return match[0] if (match := pattern.match(text, start)) else ""


def _value_at(text: str, start: int) -> tuple[int, int, bool]:
    """Return a value's start and end, and whether it is quoted."""
    if quoted := _QUOTED.match(text, start):
        return *quoted.span("value"), True
    value = _matched(_BARE, text, start)
    closing = _CLOSING.replace("}", "") if "{" in value[:2] else _CLOSING
    value = value[:-3] + value[-3:].rstrip(closing)
    return start, start + len(value), False


def _after_name(text: str, name: re.Match[str]) -> tuple[int, int] | None:
    start, end, is_quoted = _value_at(text, name.end())
    before = text[max(name.start() - 100, 0) : name.start()].rpartition("\n")[2]
    # In `input("Password: ")`, the quote after the name closes a string.
    string = _OPEN_STRING.search(before + name[0])
    if string and text.startswith(string[1], name.end()):
        return None
    if name[0].isupper() and name["sign"] == "=" and _COMMAND_OUTPUT.match(text, name.end()):
        return None
    if name["tag"] and before.endswith("</"):
        return None
    if name["tag"]:
        start, end, is_quoted = name.end(), text.index("</", name.end() + 4), True
    is_code_span = text[start - 1] == "`" and not name["sign"]
    place = "literal" if is_quoted and not is_code_span else _place(text, name, end, before)
    if not _is_secret(name, text[start:end], place):
        return None
    if not is_quoted and end - start > 290:
        end += len(_matched(_REST, text, end))
    elif not is_quoted and _is_variable(name, before):
        end += len(_matched(_REST_OF_LINE, text, end))
    return start, end


def _is_variable(name: re.Match[str], before: str) -> bool:
    """Whether the line is like `DB_PASSWORD: …` in YAML, whose value may have spaces."""
    is_key = re.fullmatch(r"[ \t-]*[A-Z_]+", before) and name[0].isupper()
    return bool(is_key) and (name["sign"] or "").startswith(":")


def _place(text: str, name: re.Match[str], end: int, before: str) -> _Place:
    sign, is_last = name["sign"], bool(_END.match(text, end))
    if name["loose"] or name["bare"]:
        return "mention"
    if name["alone"]:
        is_directive = name["alone"] == "requirepass" and not before
        is_option = is_directive or re.search(r"(?<!\S)--?[a-z-]*\Z", before)
        return "mention" if not is_option else "setting" if is_last else "sentence"
    if not sign or name["purpose"]:
        return "sentence"
    if sign == "=" and not text.startswith((",", ")"), end):
        return "literal" if name[0].isupper() else "setting"
    if text.startswith((",", ";", ")"), end):
        return "statement" if "=" in sign else "code"
    if "=" in sign:
        return "code" if is_last and not text.startswith(" -", end) else "statement"
    return "setting" if is_last or _is_variable(name, before) else "sentence"


def _is_secret(name: re.Match[str], value: str, place: _Place) -> bool:
    is_qualified = bool(name["suffix"] or name["purpose"])
    is_password = name["password"] or re.fullmatch(_PASSWORD, name["alone"] or "", re.I)
    if name["loose"] or name["bare"]:
        is_named = bool(is_password or name["bare"])
        return is_named and _is_scrambled(value) and _is_password(value, place)
    if is_password:
        if place != "literal" and value.startswith(("http://", "https://")):
            return False
        # PASSWORD_MIN_LENGTH and password_encryption are settings about a password.
        is_word = " " not in value and any(map(str.isalpha, value))
        if name["suffix"] and (not is_word or _is_readable(value, 0.7) or _is_slug(value)):
            return False
        return _is_password(value, place)
    if len(value) < 8 or " " in value or value.isdigit() or not _is_password(value, place):
        return False
    if is_qualified or not (name["key"] or name["alone"]) or place == "mention":
        return bool(_RANDOM.search(value))
    # Tokens are also pieces of text, and secrets are also Kubernetes objects, with names.
    is_env = name[0].isupper() and place in ("literal", "setting")
    is_opaque = (_has_digit(value) or len(value) >= 16) and not _is_readable(value, 0.7)
    if place == "sentence":
        return bool(_RANDOM.search(value)) or (is_opaque and value.isalnum())
    return is_env or (is_opaque and not _is_prose(value) and not _is_slug(value))


def _is_password(value: str, place: _Place) -> bool:
    if len(value) < 4 or _PLACEHOLDER.fullmatch(value):
        return False
    if _REFERENCE.fullmatch(value) and _is_name(value):
        return False
    if place == "literal":
        return True
    if _is_code(value, place):
        return False
    if place in ("setting", "code"):
        return True
    return not _is_prose(value) and (place != "mention" or _stands_out(value))


def _is_login_password(value: str) -> bool:
    """Whether a value in a URL or a command is a real password."""
    return not is_example(value) and _is_password(value, "literal")


def _is_scrambled(value: str) -> bool:
    """Whether a value is no phrase, number, ticket's code or name such as `test_login_2`."""
    is_name = "_" in value and _is_readable(value, 0.6)
    return " " not in value and any(map(str.islower, value)) and not is_name


def _stands_out(value: str) -> bool:
    """Whether a value looks like a password by itself, unlike a path, an option or a term."""
    if len(value) < 8 or "://" in value or _REFERENCE.fullmatch(value) or _is_slug(value):
        return False
    return _has_digit(value) or not (value.islower() or _is_name(value))


def _is_code(value: str, place: _Place) -> bool:
    if not (code := _EXPRESSION.fullmatch(value)):
        return False
    path, call = code.groups()
    if not call and "." not in path:
        return place in ("code", "statement") and _is_identifier(path)
    # People build passwords such as "Passw0rd(1)" and "john.doe99".
    if re.fullmatch(r"[A-Z][a-z]*\d\w*" if call else r".*\d", path):
        return False
    is_plain = bool(_PLAIN_CODE.fullmatch(value)) or _is_name(path)
    return bool(_ABOUT_SECRETS.search(value)) or (is_plain and (bool(call) or place != "setting"))


def _is_slug(value: str) -> bool:
    """Whether a value is like "scram-sha-256" or "node:22"."""
    return bool(re.fullmatch(r"[a-z]{2,12}\d?(?:[-:/=.][a-z\d]{1,12}){1,4}", value))


def _has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))


def _is_name(value: str) -> bool:
    return bool(_ABOUT_SECRETS.search(value)) or _is_readable(value, 0.6)


def _is_identifier(value: str) -> bool:
    """Whether a value is like `password`, `hashedPassword` or `user_input`."""
    parts = _PART.findall(value)
    if len(parts) == 1:
        return bool(re.fullmatch(rf"_?(?:{_PASSWORD}|{_KEY})", value, re.I))
    is_named = _ABOUT_SECRETS.search(value) and len(parts) < 5 and not re.search(r"\d\d", value)
    return bool(is_named) or _is_readable(value, 0.85)


def _is_readable(value: str, share: float) -> bool:
    """Whether words make up this share of a value, apart from the signs that join names."""
    parts = [one.lower() for one in _PART.findall(value[:300]) if len(one) > 2]
    known = in_dictionary(parts)
    lengths = [len(one) for one in parts if one in known]
    counted = len(re.sub(r"[-_./]", "", value.strip("$%<>{}[]!")))
    return max(lengths, default=0) > 3 and sum(lengths) >= share * counted


def _is_prose(value: str) -> bool:
    """Whether a value is a word, or a compound such as "3-day-old" or "base64-encoded"."""
    if not (found := _PROSE.fullmatch(value)):
        return False
    if in_dictionary([found[1].replace("’", "'")]):
        return True
    *others, last = re.split(r"[-/–'’—]", re.sub(r"['’]s$", "", found[1]))
    if len(others) > 2:
        return False
    if others and re.fullmatch(r"(?:\d{1,3}|[A-Z]{2,4})[-–]\d{1,4}", found[1]):
        return True
    is_plain = all(one.isdigit() or (one.isalpha() and one.islower()) for one in others)
    return _is_word(last) and (is_plain or len(last) > 4 or any(map(_is_word, others)))


def _is_word(text: str) -> bool:
    """Whether a text is in the dictionary, or is two words in one, such as "hardcoded"."""
    word = text.lower()
    if not 2 < len(word) < 25 or text not in (word, word.upper(), word.title()):
        return False
    pairs = [(word[:cut], word[cut:]) for cut in range(len(word))]
    american = re.sub(r"is(?=e|ing|ation)", "iz", word).replace("our", "or")
    known = in_dictionary([american, *(one for pair in pairs for one in pair)])
    return not known.isdisjoint((word, american)) or any(
        # A short start is a prefix, as in "unencrypted".
        len(end) > 6 if len(start) < 4 else start in known and len(end) > 3
        for start, end in pairs
        if end in known
    )

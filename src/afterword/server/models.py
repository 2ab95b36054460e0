"""The request and response models of the JSON API, which also make its OpenAPI document."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from afterword import Hit, Learning, ProfileEntry, Rule, Scope
from afterword.api.access import Access, Level
from afterword.prompt.options import Strategy
from afterword.records import Kind, Role

Time = Annotated[
    str,
    Field(
        description="ISO 8601. With no offset, in the scope's zone.", examples=["2027-03-10T14:30"]
    ),
]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
IfVersion = Annotated[
    int | None,
    Query(ge=0, description="Answer 409 and change nothing, unless this is still its `version`."),
]
ScopePath = Annotated[
    str | None,
    Query(description="Labels joined by '/', each percent-encoded. By default, the token's scope."),
]


async def _access(request: Request) -> Any:
    return request.state.access


Caller = Annotated[Access, Depends(_access)]


def _needing(level: Level) -> Any:
    async def checked(caller: Caller, scope: ScopePath = None) -> Scope:
        return caller.scope(scope, level)

    return Depends(checked)


Reading = Annotated[Scope, _needing("read")]
Writing = Annotated[Scope, _needing("write")]
Erasing = Annotated[Scope, _needing("erase")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    def given(self) -> dict[str, Any]:
        """Return only the fields that the client sent, so that the library's defaults apply."""
        return self.model_dump(exclude_unset=True)


class Cited(Body):
    thread: Name
    id: Name


class NewFact(Body):
    text: Text
    at: Time | None = None
    key: Name | None = None
    replaces: Name | None = None
    valid_from: Time | None = None
    valid_until: Time | None = None
    read_dates: bool = True
    pinned: bool = False
    proposed: bool = False
    metadata: dict[str, Any] | None = None
    sources: list[Cited] = []


class FactEdit(Body):
    """Changes to a fact. A field that is left out keeps its value, and null clears it."""

    text: Text = "unchanged"
    key: Name | None = None
    valid_from: Time | None = None
    valid_until: Time | None = None
    pinned: bool = False
    metadata: dict[str, Any] | None = None


class Settlement(Body):
    replace: bool = Field(
        description="True if the newer fact replaces the older; false keeps both."
    )


class Question(Body):
    question: Text
    limit: Annotated[int, Field(ge=0, le=200)] = 10
    budget: Count | None = None
    at: Time | None = None
    kind: Kind | None = None
    thread: Name | None = None
    since: Time | None = None
    until: Time | None = None
    metadata: dict[str, Any] | None = None
    floor: bool = True
    explain: bool = False


class Recalled(BaseModel):
    hits: list[Hit]
    pinned: list[Hit]
    dropped: int
    prompt: str


class InThread(Body):
    thread: Name


class NewMessages(InThread):
    private: bool = Field(False, description="Withhold the whole thread from every other.")
    messages: list[dict[str, Any]] = Field(
        max_length=1000,
        description="As for OpenAI or Anthropic. `id`, `name`, `at` and `metadata` may be added.",
        examples=[[{"role": "user", "content": "My thermostat is offline."}]],
    )


class SomeMessages(InThread):
    ids: list[Name] | None = Field(
        None, max_length=1000, description="By default the whole thread, with what is yet to come."
    )


class ContextRequest(InThread):
    budget: Count | None = None
    strategy: Strategy = "auto"
    exchanges: Annotated[int, Field(ge=1, le=1_000_000)] = 3
    format: Literal["openai", "anthropic", "responses", "gemini", "ollama"] = "openai"
    system: str | None = None
    query: Text | None = None
    at: Time | None = None
    profile: bool = True
    instructions: bool | list[Name] = False
    episodes: list[Name] = []


class Profile(BaseModel):
    entries: list[ProfileEntry]
    prompt: str


class Wording(Body):
    text: Text | None = None


class Context(BaseModel):
    messages: list[dict[str, Any]] | None = None
    system: str | list[dict[str, Any]] | None = None
    # Gemini's format has these two in their place.
    contents: list[dict[str, Any]] | None = None
    system_instruction: Any = None


class NewEpisode(Body):
    name: Name
    input: Any
    output: Any
    reasoning: Text | None = None
    outcome: Text | None = None
    feedback: Text | None = None
    at: Time | None = None
    metadata: dict[str, Any] | None = None
    sources: list[Cited] = []


class EpisodeQuery(Body):
    name: Name
    input: Any


class Part(BaseModel):
    name: str
    text: str
    rules: list[Rule]
    version: int


class PartText(Body):
    name: Name
    text: str


class PartVersion(Body):
    name: Name
    version: Count


class Feedback(Body):
    text: Text
    name: Name | None = Field(None, description="The part. By default, those that it concerns.")
    thread: Name | None = None
    review: bool | None = None
    background: bool = False


class Forgetting(Body):
    ids: list[Name] = Field(min_length=1, max_length=1000)
    thread: Name | None = None
    sources: bool = False
    dry_run: bool = False


class Report(InThread):
    worked: bool
    feedback: Text | None = None


class LearningSettings(Body):
    focus: Text | None = None
    review: bool | None = None
    roles: list[Role] | None = None
    trust: bool | None = None
    share_lessons: bool | None = None
    profile: dict[str, Any] | Literal[False] | None = Field(
        None, description="A typed profile's JSON schema, or false for none."
    )


class Settings(Body):
    timezone: Name | None = Field(None, examples=["Europe/Berlin"])
    learning: LearningSettings | None = None


class ScopeInfo(BaseModel):
    scope: str
    access: Level
    timezone: str
    learning: Learning
    counts: dict[str, int]


class Cause(BaseModel):
    code: str
    message: str


class Refusal(BaseModel):
    error: Cause

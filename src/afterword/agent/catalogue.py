"""Every memory tool: the eight that each adapter offers, and the thirteen of the MCP server.

None takes a scope, and none removes anything for good. MCP's clients are coding agents, so four
tools have other names and more arguments there.
"""

from dataclasses import replace
from typing import Any

from afterword.agent import browsing
from afterword.agent.definitions import Argument, Definition
from afterword.agent.tools import (
    MemoryTools,
    describe_excerpt,
    describe_found,
    describe_kept,
    describe_listing,
    describe_page,
)
from afterword.api.scope import Scope
from afterword.base.quotation import without_private
from afterword.prompt.briefing import Workplace

_PAGE, _PROFILE_BUDGET = 50, 1_500


def _optional(
    name: str, type: type, description: str, default: object = None, **more: Any
) -> Argument:
    return Argument(name, type, description, required=False, default=default, **more)


def _place(tools: MemoryTools) -> Workplace:
    return Workplace(tools.scope, tools.person)


def _recall(
    tools: MemoryTools, question: str, limit: int | None, budget: int, metadata: Any
) -> dict[str, object]:
    found = tools.search(question, limit=limit or 8, budget=budget, metadata=metadata)
    notes = [] if metadata else _place(tools).overview(question, limit or 50, budget, list(found))
    return {"hits": notes or list(found), "pinned": found.pinned}


def _profile(tools: MemoryTools, request: str | None) -> dict[str, object]:
    asked = request if request and request.strip() else None
    return {"entries": _place(tools).profile(asked, _PROFILE_BUDGET)}


def _facts(tools: MemoryTools, after: str | None) -> dict[str, object]:
    found = Scope(tools.scope).facts(after=after, limit=_PAGE + 1)
    return {"facts": found[:_PAGE], "next": found[_PAGE - 1].id if found[_PAGE:] else None}


def _record(tools: MemoryTools, thread: str, messages: list[Any]) -> dict[str, object]:
    added = Scope(tools.scope).thread(thread).add(without_private(messages))
    return {"thread": thread, "ids": [one.id for one in added]}


def _feedback(tools: MemoryTools, text: str, personal: bool) -> dict[str, object]:
    home = tools.person if tools.person and personal else tools.scope
    return {"changes": Scope(home).feedback(text, by=tools.by)}


_FACT_ID = Argument("id", str, "The fact's id, from search_memory.")
_SET = Argument("name", str, "The kind of task, such as 'triage' or 'refunds'.")
_CORE = _optional(
    "core",
    bool,
    "True only for what you need with every request, such as how the user wants to be answered. "
    "Never for health or other private matters, which are sent whenever they bear on a request.",
    False,
)

REMEMBER = Definition(
    "remember",
    "Keep a lasting fact about the user, such as a preference, a plan or a person they know. "
    "If it changes a fact that is already remembered, use update_memory.",
    [
        Argument(
            "fact", str, "One sentence that stands alone, with any dates as the user said them."
        ),
        _CORE,
    ],
    lambda tools, fact, core: tools.remember(fact, core=core),
    describe_kept,
    effect="adds",
)
SEARCH = Definition(
    "search_memory",
    "Search remembered facts and earlier conversations. Each hit comes with its id.",
    [Argument("query", str, "A question in plain words. It may name people and dates.")],
    MemoryTools.search,
    describe_found,
)
UPDATE = Definition(
    "update_memory",
    "Replace a fact that has changed. The earlier one stays in its history.",
    [_FACT_ID, Argument("fact", str, "What is true now, as one sentence."), _CORE],
    lambda tools, id, fact, core: tools.remember(fact, replaces=id, core=core),
    describe_kept,
    effect="adds",
)
RETIRE = Definition(
    "retire_memory",
    "Stop using a fact that is wrong or no longer wanted. The user can undo this.",
    [_FACT_ID],
    MemoryTools.retire,
    lambda _, fact: f"Retired {fact.id}.",
    effect="hides",
)
WITHHOLD = Definition(
    "withhold_memory",
    "Never bring up a message, or a fact and the messages that it came from, in another "
    "conversation. Use it when the user asks you to forget something. The user can undo this.",
    [
        Argument("id", str, "The id of a message, a fact or an entry of the profile."),
        _optional("thread", str, "The name of the message's thread."),
    ],
    lambda tools, id, thread: {"messages": tools.withhold(id, thread)},
    lambda *_: "It is withheld, and will not be brought up again.",
    effect="hides",
    not_found="Nothing has that id. Find its id with search_memory.",
)
LIST = Definition(
    "list_conversations",
    "List earlier conversations, newest first, each with its date and opening words. "
    "Use it when the user asks what was discussed at some time.",
    [
        _optional(
            "period",
            str,
            "In English, such as 'yesterday', 'last week', 'since March' or "
            "'2027-03-01 to 2027-03-10'. By default, all time.",
        ),
        _optional("page", int, "Which page of the list, from 1.", 1),
    ],
    lambda tools, period, page: browsing.list_conversations(tools.scope, period or None, page),
    describe_listing,
)
READ = Definition(
    "read_conversation",
    "Read what was said before and after a message that a search or a list of conversations gave.",
    [
        Argument("thread", str, "The name of the message's thread."),
        Argument("id", str, "The message's id."),
        *(
            _optional(
                side,
                int,
                f"How many messages {side} it: {usual} by default, at most {browsing.MOST_AROUND}.",
                usual,
            )
            for side, usual in (("before", 3), ("after", 6))
        ),
    ],
    lambda tools, **given: browsing.read_around(tools.scope, tools.thread, **given),
    describe_excerpt,
    not_found="No such message. Take its thread and id from search_memory or list_conversations.",
)
READ_RESULT = Definition(
    "read_tool_result",
    "Read or search the results of this conversation's earlier tool calls, where they were left "
    "out or shortened.",
    [
        _optional("handle", str, "One result's handle, such as '#12'."),
        _optional("search", str, "Exact words to find in that result, or else in all of them."),
        _optional("page", int, "Which page, from 1.", 1),
    ],
    lambda tools, handle, search, page: browsing.read_results(
        tools.scope, tools.thread, handle, search, page
    ),
    describe_page,
    not_found="No result has that handle. Leave it out, and give words to search for.",
)
FOR_ADAPTERS = (REMEMBER, SEARCH, UPDATE, RETIRE, WITHHOLD, LIST, READ, READ_RESULT)

FOR_MCP = (
    replace(
        REMEMBER,
        description="Keep something that a later conversation will need. Call it without being "
        "asked.\n\nIn a project: a decision and why, a convention, the cause and fix of a bug, a "
        "command that works, an approach that failed. About the user: a preference, a plan, a "
        'person they know. Leave dates as the user said them: "this week" makes the fact expire '
        "by itself.",
        arguments=[
            Argument("text", str, "A sentence or two that stand alone, with the reason if any."),
            _optional("replaces", str, "The id of a fact that this one changes."),
            _optional(
                "key", str, "Such as 'home' or 'test-runner'. It replaces the last with this key."
            ),
            _CORE,
            _optional(
                "personal", bool, "True if it is about the user, and holds in every project.", False
            ),
            _optional(
                "pinned", bool, "Send it with every recall. Only if the user asks for that.", False
            ),
            _optional("metadata", dict, "Labels, such as {'area': 'billing'}."),
            _optional(
                "read_dates", bool, "False if its time words do not say how long it holds.", True
            ),
        ],
        act=lambda tools, text, **more: tools.remember(without_private(text), **more),
    ),
    replace(
        SEARCH,
        name="recall",
        description="Search remembered facts, decisions, fixes and earlier conversations.\n\n"
        "Use it before you start a task, when an error may have come up before, and before you "
        'answer anything that depends on the past. "What should I know about this project?" gives '
        "the notes.",
        arguments=[
            Argument(
                "question", str, "In plain words. It may name people, files, errors and dates."
            ),
            _optional("limit", int, "By default 8, or 50 for an overview.", bounds=(1, 50)),
            _optional("budget", int, "The most tokens of text.", 1_500, bounds=(50, 50_000)),
            _optional("metadata", dict, "Labels that a memory must have."),
        ],
        act=_recall,
    ),
    Definition(
        "get_profile",
        "Get what is known about the user: who they are, their health, diet, tastes and rules.\n\n"
        "Use it before you order, book, plan or recommend anything for them.",
        [_optional("request", str, "What the user is asking for now.")],
        _profile,
    ),
    Definition(
        "list_facts",
        'List the facts that hold now, for a broad question such as "What do you know of me?".',
        [_optional("after", str, "The `next` of the page before.")],
        _facts,
    ),
    LIST,
    READ,
    Definition(
        "record_messages",
        "Add messages to a conversation's log, word for word, so that they can be recalled.",
        [
            Argument("thread", str, "The conversation's name, such as 'support-17'."),
            Argument("messages", list, "In the order in which they were said.", bounds=(1, 1_000)),
        ],
        _record,
        effect="adds",
    ),
    Definition(
        "record_episode",
        "Keep a case as an example for the future, above all when the user corrected you.",
        [
            _SET,
            Argument("input", str, "The situation."),
            Argument("output", str, "The right way to handle it."),
            _optional("reasoning", str, "Why that is right."),
            _optional("outcome", str, "What came of it."),
        ],
        lambda tools, name, **case: Scope(tools.scope).episodes(name).add(**case),
        effect="adds",
    ),
    Definition(
        "list_episode_sets",
        "List the kinds of task that have past cases, by the names that find_episodes takes.",
        [],
        lambda tools: {"names": Scope(tools.scope).episode_names()},
    ),
    Definition(
        "find_episodes",
        "Find how similar cases were handled before.",
        [
            _SET,
            Argument("input", str, "The situation now."),
            _optional("limit", int, "The most cases to give.", 3, bounds=(1, 20)),
        ],
        lambda tools, name, input, limit: {
            "episodes": Scope(tools.scope).episodes(name).similar(input, limit=limit)
        },
    ),
    Definition(
        "give_feedback",
        "Change the standing instructions, when the user says how to behave from now on.",
        [
            Argument("text", str, "The user's wish, such as 'Keep replies short'."),
            _optional("personal", bool, "True if it holds in every project.", False),
        ],
        _feedback,
        effect="adds",
    ),
    replace(RETIRE, name="retire", arguments=[Argument("id", str, "The fact's id, from recall.")]),
    replace(WITHHOLD, name="withhold"),
)

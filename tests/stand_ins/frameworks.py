"""The OpenAI Agents SDK and Pydantic AI as ways in."""

import asyncio
import base64

import agents
import pydantic_ai
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.deepseek import DeepSeekProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from afterword.openai.agents import Session
from afterword.pydantic_ai import MemoryCapability
from stand_ins.clients import PNG, PROVIDERS, Responses
from stand_ins.ways import BUDGET, SYSTEM, THREAD, USER


class AgentsSdk:
    def __init__(self, memory, provider, url, tools):
        client = AsyncOpenAI(base_url=url, api_key="unused")
        is_chat = provider != "responses"
        kind = agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel
        self.agent = agents.Agent(
            name="Assistant",
            instructions=SYSTEM,
            model=kind(PROVIDERS[provider].model, client),
            tools=list(map(agents.function_tool, tools)),
        )
        self.session = Session(memory.scope(USER).thread(THREAD), budget=BUDGET)

    def say(self, text, has_image):
        self._run([Responses.with_image(text)] if has_image else text)

    def resume(self):
        self._run([])

    def _run(self, given):
        config = self.session.run_config(agents.RunConfig(tracing_disabled=True))
        asyncio.run(
            agents.Runner.run(
                self.agent, given, session=self.session, run_config=config, max_turns=999
            )
        )


def pydantic_model(provider, url):
    name, reach = PROVIDERS[provider].model, {"base_url": url, "api_key": "unused"}
    if provider == "anthropic":
        return AnthropicModel(
            name, provider=AnthropicProvider(**reach), settings={"max_tokens": 99}
        )
    if provider == "gemini":
        return GoogleModel(name, provider=GoogleProvider(**reach))
    if provider == "deepseek-chat":
        return OpenAIChatModel(name, provider=DeepSeekProvider(openai_client=AsyncOpenAI(**reach)))
    kind = OpenAIResponsesModel if provider == "responses" else OpenAIChatModel
    return kind(name, provider=OpenAIProvider(**reach))


class PydanticAi:
    def __init__(self, memory, provider, url, tools):
        self.agent = pydantic_ai.Agent(
            pydantic_model(provider, url),
            instructions=SYSTEM,
            tools=tools,
            capabilities=[MemoryCapability(memory, budget=BUDGET)],
        )

    def say(self, text, has_image):
        image = pydantic_ai.BinaryContent(base64.b64decode(PNG), media_type="image/png")
        self._run([text, image] if has_image else text)

    def resume(self):
        self._run(None)

    def _run(self, given):
        asyncio.run(
            self.agent.run(
                given,
                user_id=USER,
                conversation_id=THREAD,
                usage_limits=UsageLimits(request_limit=None),
            )
        )

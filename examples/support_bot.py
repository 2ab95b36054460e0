"""A smart-home support bot that remembers, across restarts, what helped a device and what did not.

    python examples/support_bot.py ann "My Hearth T3 thermostat is offline."
    python examples/support_bot.py ann "That didn't help."
    python examples/support_bot.py ann "That fixed it, thanks."

Each run is a new process and a new thread. With --model, a chat model words the replies.
"""

import argparse
import re
from datetime import datetime

from afterword import Memory, Scope

DEVICES = re.compile(r"\b(?:Hearth T\d|Lumen \w+|Latch \d)\b", re.I)
STEPS = ("restart the router", "hold the reset button for ten seconds", "join the 2.4 GHz network")
INSTRUCTIONS = {"support": "You support smart-home devices. Be brief.\nNever repeat a step."}
# From these examples, which every customer inherits, memory predicts what a message says.
MESSAGES = {
    "mended": "That fixed it, thanks|It works now|Great, it's back online|That did the trick|"
    "That worked|Yes, that helped|All good now, thank you|Perfect, problem solved|Working again",
    "broken": "That didn't help|Still offline|That did not work|No luck|It is still not working|"
    "I tried that and nothing changed|That didn't fix it|No, same problem|It's offline again|"
    "My thermostat won't connect|It stopped working again|The problem is back|My lamp is offline",
}


def is_mended(support: Scope, message: str) -> bool:
    examples = support.episodes("messages")
    for label, texts in () if examples.all() else MESSAGES.items():
        for text in texts.split("|"):
            examples.add(text, label)
    return bool(examples.predict(message).output == "mended")


def next_reply(customer: Scope, has_worked: bool) -> str:
    devices = customer.facts(metadata={"about": "device"})
    if not devices:
        return "Which device is it? The name is on its back."
    device, attempts = devices[0].metadata["name"], customer.episodes("attempts")
    # The steps that were suggested for the problem at hand. The last one's outcome is known now.
    problems = customer.values("problems")
    tried = problems.get(device) or []
    if tried:
        attempts.add(device, tried[-1], outcome="mended" if has_worked else "did not help")
    if has_worked:
        problems.set(device, [])
        return "I'm glad that it works."
    fixes = [one.output for one in attempts.all() if (one.input, one.outcome) == (device, "mended")]
    step = next((one for one in (*reversed(fixes), *STEPS) if one not in tried), None)
    problems.set(device, [*tried, step] if step else [])
    known = f"For your {device}" + (
        f", you already tried to {' and to '.join(tried)}" if tried else ""
    )
    if step is None:
        return f"{known}. I'll pass you to a technician."
    return f"{known}: please {step}." + " That mended it before." * (step in fixes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("customer")
    parser.add_argument("message")
    parser.add_argument("--model", help="a name that LangChain's init_chat_model knows")
    parser.add_argument("--db", default="support.db")
    options = parser.parse_args()

    with Memory(options.db, instructions=INSTRUCTIONS) as memory:
        customer = memory.scope("customers", options.customer)
        thread = customer.thread(datetime.now().isoformat())
        thread.add({"role": "user", "content": options.message})
        if device := DEVICES.search(options.message):
            about = {"about": "device", "name": device[0].title()}
            customer.remember(f"Has a {about['name']}", key="device", pinned=True, metadata=about)
        reply = next_reply(customer, is_mended(memory.scope("customers"), options.message))
        if options.model:
            from langchain.chat_models import init_chat_model

            system = f"{customer.instructions('support').text}\nSay this in your own words: {reply}"
            reply = init_chat_model(options.model).invoke(thread.context(1000, system=system)).text
        thread.add({"role": "assistant", "content": reply})
        print(reply)


if __name__ == "__main__":
    main()

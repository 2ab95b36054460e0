"""A smart-home support bot that knows the customer's device and the steps tried, across restarts.

    python examples/support_bot.py ann "My Hearth T3 thermostat is offline."
    python examples/support_bot.py ann "That didn't help."

Each run is a new process and a new thread. With --model, a chat model words the replies.
"""

import argparse
import re
from datetime import datetime

from afterword import Memory, Scope

DEVICES = re.compile(r"\b(?:Hearth T\d|Lumen \w+|Latch \d)\b", re.I)
STEPS = ("restart the router", "hold the reset button for ten seconds", "join the 2.4 GHz network")
INSTRUCTIONS = {"support": "You support smart-home devices. Be brief.\nNever repeat a step."}


def next_reply(customer: Scope) -> str:
    devices = customer.facts(metadata={"about": "device"})
    if not devices:
        return "Which device is it? The name is on its back."
    device = devices[0].metadata["name"]
    tried = [fact.metadata["step"] for fact in customer.facts(metadata={"device": device})]
    known = f"For your {device}" + (
        f", you already tried to {' and to '.join(tried)}" if tried else ""
    )
    step = next((one for one in STEPS if one not in tried), None)
    if step is None:
        return f"{known}. I'll pass you to a technician."
    customer.remember(
        f"Was asked to {step} for the {device}", metadata={"device": device, "step": step}
    )
    return f"{known}: please {step}."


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
        reply = next_reply(customer)
        if options.model:
            from langchain.chat_models import init_chat_model

            system = f"{customer.instructions('support').text}\nSay this in your own words: {reply}"
            reply = init_chat_model(options.model).invoke(thread.context(1000, system=system)).text
        thread.add({"role": "assistant", "content": reply})
        print(reply)


if __name__ == "__main__":
    main()

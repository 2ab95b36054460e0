"""A chatbot with a switch for its memory strategy.

    python examples/chatbot.py --model ollama:llama3.2 --strategy window

Type /auto, /buffer, /window, /tokens or /summary to switch while you chat. Without --model it
prints what a model would be sent.
"""

import argparse
import sys

from afterword import Memory

STRATEGIES = ("auto", "buffer", "window", "tokens", "summary")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="a name that LangChain's init_chat_model knows")
    parser.add_argument("--strategy", choices=STRATEGIES, default="auto")
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--db", default="chatbot.db")
    options = parser.parse_args()
    strategy, model = options.strategy, None
    if options.model:
        from langchain.chat_models import init_chat_model

        model = init_chat_model(options.model)

    with Memory(options.db, model=model) as memory:
        thread = memory.scope("me").thread("chat")
        print("Say something. Ctrl-D ends the chat.", file=sys.stderr)
        for line in filter(None, map(str.strip, sys.stdin)):
            if line.startswith("/") and line[1:] in STRATEGIES:
                strategy = line[1:]
                continue
            thread.add({"role": "user", "content": line})
            context = thread.context(options.budget, strategy=strategy, system="Be brief.")
            if model is None:
                print(f"With {strategy}, a model would be sent:")
                print(*(f"  {one['role']}: {one['content']}" for one in context), sep="\n")
                continue
            reply = model.invoke(context)
            thread.add(reply)
            print(reply.text)


if __name__ == "__main__":
    main()

"""A model mends a failing program, with the sandbox as its tools.

Set OPENAI_BASE_URL, OPENAI_API_KEY and MODEL, for any server with OpenAI's Chat Completions API.
"""

from __future__ import annotations

import os
from typing import Any

import httpx
from stockade import Sandbox, Tools

MAX_TURNS = 20


def ask(messages: list[Any], tools: Tools) -> Any:
    reply = httpx.post(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        headers={"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
        json={"model": os.environ["MODEL"], "messages": messages, "tools": tools.openai()},
        timeout=300,
    )
    return reply.raise_for_status().json()["choices"][0]["message"]


with Sandbox() as sandbox:
    sandbox.files.write("mean.py", "def mean(xs):\n    return sum(xs) // len(xs)\n")
    test = "python3 -B -c 'from mean import mean; assert mean([1, 2]) == 1.5'"
    tools = Tools(sandbox)
    messages: list[Any] = [{"role": "user", "content": f"Make this pass: {test}"}]

    for _ in range(MAX_TURNS):
        messages.append(message := ask(messages, tools))
        if not message.get("tool_calls"):
            break
        for call in message["tool_calls"]:
            print("calling", call["function"]["name"])
            result = tools.call(call["function"]["name"], call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.content})

    # The model's word is not the proof.
    sandbox.run(test, check=True)
    print(sandbox.files.read_text("mean.py"))

"""An OpenAI-compatible server that does as little as it can, so that a benchmark measures the client.

Run as a module, it listens on this machine only, prints its port, and ends when its standard input closes.
"""

import asyncio
import socket
import sys

from aiohttp import web

_CHARACTERS_PER_TOKEN = 4


async def _complete(request: web.Request) -> web.Response:
    body = await request.json()
    prompt_tokens = sum(len(message["content"]) for message in body["messages"]) // _CHARACTERS_PER_TOKEN
    choice = {"index": 0, "message": {"role": "assistant", "content": "Yes"}, "finish_reason": "stop"}
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 1,
        "total_tokens": prompt_tokens + 1,
        "prompt_tokens_details": {"cached_tokens": prompt_tokens - 1},
    }
    return web.json_response({"object": "chat.completion", "model": body["model"], "choices": [choice], "usage": usage})


async def _serve() -> None:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()

    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    _, port = listener.getsockname()
    print(port, flush=True)

    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())

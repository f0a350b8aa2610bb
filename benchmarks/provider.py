"""A stand-in OpenAI-compatible provider on loopback, for benchmarks and fault tests.

Standard library only. It prints its base URL as its first line, then serves:

  POST /v1/chat/completions   answers according to the model's name (below)
  GET  /stats                 what it has seen; /stats?reset=1 also clears the counters

Models:
  sum-NN    answers "What is A + B?" correctly for a fixed NN percent of questions
  echo      repeats the last message
  judge     replies {"reason": ..., "passed": ...}: passed when the request holds "[[good]]"
  replay    replies with the --replay row whose "input" is the last message, else 404
"""

import argparse
import asyncio
import json
import random
import re
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

Reply = tuple[int, dict[str, Any], str]

SUM = re.compile(r"What is (\d+) \+ (\d+)\?")
WORKING = "Adding the units, then the tens, then the hundreds, and carrying where needed. " * 4


def last_text(request: dict[str, Any]) -> str:
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def failure(status: int, code: str, headers: str = "") -> Reply:
    return status, {"error": {"message": code, "type": code, "code": code}}, headers


class Provider:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.random = random.Random(0)
        lines = options.replay.read_bytes().splitlines() if options.replay else []
        self.recorded = {row["input"]: row["output"] for row in map(json.loads, lines)}
        self.in_flight = 0
        self.reset()

    def reset(self) -> None:
        self.statuses: Counter[int] = Counter()
        self.answered: Counter[str] = Counter()
        self.peak = 0
        self.first = self.last = 0.0

    def stats(self) -> dict[str, Any]:
        return {
            "requests": self.statuses.total(),
            "statuses": dict(self.statuses),
            "answered": dict(self.answered),
            "peak_in_flight": self.peak,
            "first_request_at": self.first,
            "last_reply_at": self.last,
        }

    def text_for(self, model: str, request: dict[str, Any]) -> str | None:
        text = last_text(request)
        if model == "echo":
            return text
        if model == "judge":
            passed = "[[good]]" in json.dumps(request["messages"])
            return json.dumps({"reason": "marker rule", "passed": passed})
        if model == "replay":
            return self.recorded.get(text)
        if model.startswith("sum-") and (found := SUM.search(text)):
            right = zlib.crc32(found[0].encode()) % 100 < int(model[4:])
            total = int(found[1]) + int(found[2]) + (not right)
            return f"{self.options.working}The answer is {total}."
        return None

    async def complete(self, body: bytes) -> Reply:
        options = self.options
        self.first = self.first or time.time()
        if options.capacity and self.in_flight >= options.capacity:
            return failure(429, "rate_limit_exceeded", "retry-after: 1\r\n")
        if self.random.random() < options.fail:
            return failure(self.random.choice((500, 502, 503)), "server_error")
        request = json.loads(body)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        if options.latency:
            slow = self.random.random() < options.slow
            await asyncio.sleep(options.latency * (10 if slow else 1))
        self.in_flight -= 1
        model = request["model"]
        text = self.text_for(model, request)
        if text is None:
            return failure(404, "model_not_found")
        self.answered[model] += 1
        sent, made = len(last_text(request)) // 4 + 1, len(text) // 4 + 1
        message = {"role": "assistant", "content": text}
        reply = {
            "id": f"chatcmpl-{self.answered.total()}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": made,
                "total_tokens": sent + made,
            },
        }
        return 200, reply, ""

    async def route(self, path: str, body: bytes) -> Reply:
        if path.startswith("/stats"):
            seen = self.stats()
            if "reset" in path:
                self.reset()
            return 200, seen, ""
        if not path.endswith("/chat/completions"):
            return failure(404, "unknown_path")
        reply = await self.complete(body)
        self.statuses[reply[0]] += 1
        self.last = time.time()
        return reply

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1])) if length else b""
                status, payload, headers = await self.route(head.split()[1].decode(), body)
                data = json.dumps(payload).encode()
                start = f"HTTP/1.1 {status} -\r\ncontent-type: application/json\r\n{headers}"
                writer.write(f"{start}content-length: {len(data)}\r\n\r\n".encode() + data)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--latency", type=float, default=0, help="seconds per answer")
    parser.add_argument("--slow", type=float, default=0, help="share of answers 10 times slower")
    parser.add_argument("--fail", type=float, default=0, help="share of requests that get a 5xx")
    parser.add_argument("--capacity", type=int, default=0, help="in flight at once; more get 429")
    parser.add_argument("--working", default=WORKING, help="the text before the answer to a sum")
    parser.add_argument("--replay", type=Path, help="JSON Lines with input and output")
    parser.add_argument("--seconds", type=float, default=3600, help="stop after this long")
    options = parser.parse_args()
    serve = Provider(options).serve
    server = await asyncio.start_server(serve, "127.0.0.1", options.port, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.sleep(options.seconds)


if __name__ == "__main__":
    asyncio.run(main())

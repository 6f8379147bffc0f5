"""Measures `canter serve`: the tokens a second of one client and of eight, and its memory over 1,000 requests."""

import argparse
import contextlib
import http.client
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CLIENTS, TOKENS, REQUESTS = 8, 128, 1000
TOPICS = ["a lighthouse", "a fox", "an old clock", "a long winter", "a lost letter", "the sea", "a baker", "two rivers"]


def send(port: int, body: Any) -> contextlib.closing[http.client.HTTPConnection]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", body if isinstance(body, str) else json.dumps(body))
    return contextlib.closing(connection)


def story(number: int, tokens: int, **more: Any) -> dict[str, Any]:
    text = f"Write story {number}, a long one about {TOPICS[number % len(TOPICS)]}."
    return {"messages": [{"role": "user", "content": text}], "max_tokens": tokens, "temperature": 0, **more}


def rate(port: int, clients: int, first: int) -> float:
    """Each client streams one answer. The time includes reading the prompts."""

    def ask(number: int) -> int:
        with send(port, story(number, TOKENS, stream=True, stream_options={"include_usage": True})) as connection:
            return int(re.findall(rb'"completion_tokens": (\d+)', connection.getresponse().read())[0])

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        return sum(threads.map(ask, range(first, first + clients))) / (time.perf_counter() - began)


def any_request(port: int, number: int) -> None:
    """A fifth are malformed, a fifth too long, and a fifth dropped while they stream."""
    bodies = ['{"messages": [', story(number, 1, messages=[{"role": "user", "content": "a " * 9000}])]
    bodies += [story(number, TOKENS, stream=True), story(number, 3), story(number, 3, stream=True)]
    with send(port, bodies[number % 5]) as connection:
        response = connection.getresponse()
        if response.status != (400 if number % 5 < 2 else 200):
            raise SystemExit(f"request {number} got {response.status}: {response.read()!r}")
        response.read(10 if number % 5 == 2 else None)


def resident_megabytes(process: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    command = [str(Path(sys.executable).with_name("canter")), "serve", options.model, "--port", "0"]
    command += [] if options.model.endswith(".canter") else ["--quantize", "int4", "--int8-activations"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, contextlib.ExitStack() as later:
        later.callback(server.terminate)
        port = next(int(found[1]) for line in server.stderr or () if (found := re.search(r":(\d+)/v1", line)))
        turns = [(rate(port, 1, 9 * turn), rate(port, CLIENTS, 9 * turn + 1)) for turn in range(options.turns)]
        one, many = sorted(turns, key=lambda turn: turn[1] / turn[0])[options.turns // 2]
        print(f"1 client: {one:.0f} tokens/s; {CLIENTS} clients: {many:.0f} tokens/s, {many / one:.2f}x", flush=True)
        with ThreadPoolExecutor(CLIENTS) as threads:
            for first in range(0, REQUESTS, REQUESTS // 5):
                list(threads.map(lambda number: any_request(port, number), range(first, first + REQUESTS // 5)))
                print(
                    f"After {first + REQUESTS // 5} more requests: {resident_megabytes(server.pid):.1f} MB", flush=True
                )


if __name__ == "__main__":
    main()

"""Several answers at once: canter.LanguageModel, `canter chat` and `canter serve`."""

import contextlib
import http.client
import json
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import canter
import openai
import pytest
import torch
import transformers as hf
import uvicorn
from canter._text.decoder import Decoder
from canter._text.server import Server
from canter._text.tokenizer import TextStream
from language_models import COMMAND, TEMPLATE, edit_json, save_tokenizer, words
from small_models import causal, text

CONTEXT = 200
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client's view of /v1/completions.


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A file with three slots, and the model in it."""
    folder, _ = tmp_path_factory.mktemp("model"), torch.manual_seed(0)
    causal("llama").save_pretrained(folder)
    save_tokenizer(folder, TEMPLATE)
    edit_json(folder / "generation_config.json", suppress_tokens=[1, 2], _from_model_config=False)
    path = folder / "model.canter"
    canter.LanguageModel.export(folder, path, targets=["cpu"], cpus=["native"], context=CONTEXT, parallel=3)
    return path, hf.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture
def greedy(exported):
    def answer(prompt, count):
        given = {"input_ids": torch.tensor([prompt]), "attention_mask": torch.ones(1, len(prompt))}
        return words(exported[1].generate(**given, max_new_tokens=count)[0, len(prompt) :])

    return answer


@pytest.fixture
def steps(monkeypatch):
    """The rows of each step."""
    taken, step = [], Decoder.step
    monkeypatch.setattr(Decoder, "step", lambda decoder, rows: taken.append(rows) or step(decoder, rows))
    return taken


def tokens_read(steps):
    return sum(len(row.tokens) for rows in steps for row in rows)


def test_answers_share_steps_and_prefixes(exported, greedy, steps):
    session, shared = canter.LanguageModel(exported[0])._session, text(70).tolist()
    prompts = [[*shared, 3 + k, *text(2 * k).tolist()] for k in range(5)]
    answers = [session.engine.submit(prompt, session.settings({"max_tokens": 12})) for prompt in prompts]
    assert ["".join(session.follow(answer)) for answer in answers] == [greedy(prompt, 12) for prompt in prompts]
    assert [answer.reused for answer in answers] == [0, 70, 70, 70, 70]
    assert tokens_read(steps) == 70 + sum(len(prompt) - 70 + 11 for prompt in prompts)
    assert max(map(len, steps)) == 3


def test_the_python_class(exported, greedy, steps):
    model, prompts = canter.LanguageModel(exported[0]), text(6, 9).tolist()
    with ThreadPoolExecutor(6) as threads:
        found = list(threads.map(lambda prompt: model.generate(words(prompt), raw=True, max_tokens=8), prompts))
    assert found == [greedy(prompt, 8) for prompt in prompts]
    assert model.generate("w8", system="w7", max_tokens=5) == greedy([1, 7, 1, 8, 1], 5)
    assert model.generate([{"role": "user", "content": "w8 <turn>"}], max_tokens=5) == greedy([1, 8, 0, 0, 0, 1], 5)

    stream = model.stream("w9")
    next(stream)
    stream.close()
    steps.clear()
    model.generate("w10", raw=True, max_tokens=3)
    assert tokens_read(steps) == 3
    with pytest.raises(canter.Error, match="top_p is 2"):
        model.generate("w9", top_p=2)
    with pytest.raises(TypeError, match="no setting 'colour'"):
        model.generate("w9", colour=2)


def test_text_is_held_until_it_is_final():
    class Bytes:
        def decode(self, tokens):
            return bytes(tokens).decode(errors="replace")

    def pieces(text, *stops):
        stream, found = TextStream(Bytes(), stops), []
        for byte in text.encode():
            found += [] if stream.has_stopped else [stream.add(byte)]
        return list(filter(None, [*found, stream.finish()]))

    assert pieces("aé🌤") == ["a", "é", "🌤"]
    assert pieces("xabyaab!", "abc", "b!") == ["x", "aby", "a", "a"]
    assert pieces("xab", "abc") == ["x", "ab"]


def test_a_template_cannot_leave_the_sandbox(exported):
    model = canter.LanguageModel(exported[0])
    model._session.description.chat_template = "{{ raise_exception.__globals__.keys() }}"
    with pytest.raises(canter.Error, match=r"template refused.*unsafe"):
        model.generate("w5")


def test_chat_keeps_its_cache_and_forgets_the_oldest_turns(exported, greedy, steps, command, monkeypatch, tmp_path):
    messages = [words(text(30)) for _ in range(5)]
    (typed := tmp_path / "typed").write_bytes(
        "\r\n".join([*messages, "w5 " * CONTEXT, "/clear", "w6 \\", "w7"]).encode()
    )
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with typed.open() as lines:
        monkeypatch.setattr("sys.stdin", lines)
        output = command("chat", exported[0], "--max-tokens", 10)
    answers = output.out.splitlines()
    so_far = [int(word[1:]) for word in f"w1 {messages[0]} w1 {answers[0]} w1 {messages[1]} w1".split()]
    assert answers[1] == greedy(so_far, 10)
    assert answers[5:] == [greedy([1, 6, 7, 1], 10)]
    assert "the oldest 3 of 4 turns are forgotten" in output.err
    assert f"takes only {CONTEXT}" in output.err
    assert tokens_read(steps) < 4 * 42 + 2 * 42 + 14


def test_an_interrupt_stops_only_the_answer(exported, greedy, command, monkeypatch, tmp_path):
    calls, step, handler = [], Decoder.step, signal.getsignal(signal.SIGINT)

    def interrupted(decoder, rows):
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return calls.append(rows) or step(decoder, rows)

    monkeypatch.setattr(Decoder, "step", interrupted)
    (typed := tmp_path / "typed").write_text("w5\nw6\n")
    with typed.open() as lines, contextlib.ExitStack() as later:
        later.callback(signal.signal, signal.SIGINT, handler)
        monkeypatch.setattr("sys.stdin", lines)
        output = command("chat", exported[0], "--max-tokens", 10)
    assert [len(line.split()) for line in output.out.splitlines()] == [4, 10]
    assert output.err == "(stopped)\n(cut off by --max-tokens)\n"


@pytest.fixture(scope="module")
def client(exported):
    command = [COMMAND, "serve", exported[0], "--port", "0", "--api-key", "secret", "--queue", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/v1", server.stderr.readline())[0]
            yield openai.OpenAI(base_url=address, api_key="secret", max_retries=0)
        finally:
            server.send_signal(signal.SIGINT)
        assert server.stderr.read() == ""


def test_the_openai_client_gets_generates_tokens(client, exported, generate):
    [model] = client.models.list()
    assert client.models.retrieve(model.id) == model
    expected = generate(exported[0], "w5 w6", "--max-tokens", 9).out.strip()
    asked = {"model": model.id, "messages": [{"role": "user", "content": [{"type": "text", "text": "w5 w6"}]}]}
    whole = client.chat.completions.create(**asked, max_completion_tokens=9, temperature=0)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    stream = client.chat.completions.create(**asked, max_tokens=9, stream=True, stream_options={"include_usage": True})
    *chunks, last = stream
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.usage.total_tokens, last.usage.prompt_tokens_details.cached_tokens) == (13, 3)

    before, stop = expected.split()[:4], " ".join(expected.split()[4:6])
    for prompt in "<turn> w5 w6 <turn>", [1, 5, 6, 1]:
        [choice] = client.completions.create(model="any", prompt=prompt, stop=stop).choices
        assert (choice.text.split(), choice.finish_reason) == (before, "stop")
    chunks = client.completions.create(model="any", prompt="w5", max_tokens=2, stream=True, logit_bias={9: 100})
    assert "".join(chunk.choices[0].text for chunk in chunks) == " w9 w9"


def send(client, body, path="/v1/completions", **headers):
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
    body = body if isinstance(body, bytes) else json.dumps(body)
    connection.request("POST", path, body, {"Authorization": "Bearer secret"} | headers)
    return connection


@pytest.mark.parametrize(
    ("body", "more", "status", "message"),
    [
        (b'{"prompt": ', {}, 400, "Invalid JSON"),
        (b'{"prompt": "\xff"}', {}, 400, "Invalid JSON"),
        (b"[" * 100_000, {}, 400, "Invalid JSON"),
        ({}, {}, 400, "prompt: Field required"),
        ({"prompt": "w5", "temperature": "hot"}, {}, 400, "temperature: "),
        ({"prompt": "w5", "max_tokens": 0}, {}, 400, "max_tokens is 0"),
        ({"prompt": "w5", "n": 2}, {}, 400, "n: "),
        ({"prompt": "w5", "logit_bias": {"999": 1}}, {}, 400, "token 999"),
        ({"prompt": [5, -1]}, {}, 400, "token -1"),
        ({"prompt": "w5 " * CONTEXT}, {}, 400, f"takes only {CONTEXT}"),
        ({"messages": [{"role": "user"}]}, {"path": "/v1/chat/completions"}, 400, "messages.0.content: "),
        (b"", {"Content-Length": str(5 << 20)}, 413, "larger than"),
        ({"prompt": "w5"}, {"Authorization": "Bearer guess"}, 401, "API key"),
        ({}, {"path": "/v1/embeddings"}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_openais_error(body, more, status, message, client):
    with contextlib.closing(send(client, body, **more)) as connection:
        response = connection.getresponse()
        assert response.status == status
        assert message in json.load(response)["error"]["message"]
    assert client.completions.create(model="any", prompt="w5", max_tokens=1).usage.completion_tokens == 1


def test_the_queue_has_an_end_and_clients_that_leave_free_it(exported, monkeypatch):
    """The engine steps only when it is let, so the queue's state is known."""
    session, may_step = canter.LanguageModel(exported[0])._session, threading.Event()
    step, answers, submit = session.step, [], session.engine.submit
    monkeypatch.setattr(session, "step", lambda: may_step.wait() and step())
    monkeypatch.setattr(session.engine, "submit", lambda *a, **k: answers.append(submit(*a, **k)) or answers[-1])
    server = uvicorn.Server(uvicorn.Config(Server(session, None, queue=1).application(), port=0, log_level="error"))

    def wait_until(condition):
        for _ in range(6000):
            if condition():
                return
            time.sleep(0.01)
        pytest.fail("it never came to that")

    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as later:
        thread.submit(server.run)
        later.callback(setattr, server, "should_exit", True)
        later.callback(may_step.set)
        wait_until(lambda: server.started)
        port = server.servers[0].sockets[0].getsockname()[1]
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
        connections = [send(client, {"prompt": "w5", "stream": k % 2 == 0}) for k in range(4)]
        wait_until(lambda: len(answers) == 4)
        with pytest.raises(openai.RateLimitError, match="queue of 1"):
            client.completions.create(model="any", prompt="w5")
        for connection in connections:
            connection.close()
        wait_until(lambda: all(answer.ending == "cancelled" for answer in answers))
        may_step.set()
        assert client.completions.create(model="any", prompt="w5", max_tokens=2).usage.completion_tokens == 2
        assert [answer.length for answer in answers] == [0, 0, 0, 0, 2]

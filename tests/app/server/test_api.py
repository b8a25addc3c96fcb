"""The shapes of requests and replies, through the official client, over a scripted engine."""

import dataclasses
import json
import math

import openai
import pytest

from draftlight import Branch, NotEnoughMemoryError, Notice, Reason, Settings, Verdict
from draftlight_app.server import web
from support.scripted import SEED, Gate, finished, make_round, make_rounds
from support.served import BAD_SCHEMA, CHAT, HELLO, MESSAGES, RESPONSES, SCHEMA, TOOL

# Two accepted, one rejected and one discarded; then one accepted, and the end token.
SCRIPT = [make_round(0, ["A", " b", " c"], ["A", " b", " x", " y"]), make_round(3, [" d", ""], [" d"])]


def test_a_reply_has_usage_and_timings_that_add_up(serve):
    served = serve([Notice("draft", "Mind this."), *SCRIPT, finished(cached_tokens=4, prompt_seconds=0.5)])
    reply = served.chat()
    choice, usage = reply.choices[0], reply.usage
    assert (reply.model, reply.object) == ("target", "chat.completion")
    assert (choice.message.content, choice.finish_reason, choice.logprobs) == ("A b c d", "stop", None)
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (10, 5, 15)
    assert (usage.prompt_tokens_details.cached_tokens, reply.seed, reply.notices) == (4, SEED, ["Mind this."])
    expected = {"draft_n": 5, "draft_n_accepted": 3, "cache_n": 4, "prompt_n": 6, "prompt_per_second": 12}
    expected |= {"predicted_n": 5, "predicted_ms": 250, "predicted_per_second": 20}
    assert {name: reply.timings[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("reason", "word"), [(Reason.STOP, "stop"), (Reason.CONTEXT, "length")])
def test_a_stream_ends_with_its_reason_then_usage_then_done(serve, reason, word):
    _, text = serve([*SCRIPT, finished(reason)]).call({"stream": True, "stream_options": {"include_usage": True}})
    *events, done = (event.removeprefix("data: ") for event in text.removesuffix("\n\n").split("\n\n"))
    *chunks, last = map(json.loads, events)
    choices = [chunk["choices"][0] for chunk in chunks]
    deltas = [{"role": "assistant", "content": ""}, {"content": "A b c"}, {"content": " d"}, {}]
    assert [choice["delta"] for choice in choices] == deltas
    assert [choice["finish_reason"] for choice in choices] == [None, None, None, word]
    assert {(chunk["id"], chunk["usage"]) for chunk in chunks} == {(last["id"], None)}
    assert (last["choices"], last["usage"]["completion_tokens"], last["timings"]["draft_n"]) == ([], 5, 5)
    assert done == "[DONE]"


def test_text_streams_before_the_reply_ends_and_silence_is_bridged(serve, monkeypatch):
    monkeypatch.setattr(web, "QUIET_SECONDS", 0.02)
    gate = Gate()
    with serve([SCRIPT[0], gate, SCRIPT[1]]).send({"stream": True}).getresponse() as response:
        assert any(b"A b c" in line for line in response)
        assert any(line.startswith(b":") for line in response)
        gate.open()
        assert response.read().endswith(b"[DONE]\n\n")


def test_a_thought_comes_apart_and_has_no_logprobs(serve):
    served = serve([*make_rounds("Let me see", thought=True), make_round(3, [""]), make_round(4, ["Yes"])])
    choice = served.chat(logprobs=True, reasoning_effort="none").choices[0]
    assert (choice.message.reasoning_content, choice.message.content) == ("Let me see", "Yes")
    assert [(entry.token, entry.logprob) for entry in choice.logprobs.content] == [("Yes", math.log(0.5))]
    assert served.engine.settings[0].thinking is False
    assert served.chat().usage.completion_tokens_details.reasoning_tokens == 3
    deltas = [chunk.choices[0].delta for chunk in served.chat(stream=True)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "Let me see"


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # The client's view of /v1/completions.
def test_completions_take_raw_text_and_give_offsets(serve):
    served = serve(SCRIPT)
    choice = served.client.completions.create(model="any", prompt="Go:", logprobs=1).choices[0]
    assert (served.engine.prompts, served.engine.settings[0].max_tokens, choice.text) == (["Go:"], 16, "A b c d")
    assert (choice.logprobs.tokens, choice.logprobs.text_offset) == (["A", " b", " c", " d"], [3, 4, 6, 8])
    chunks = [c.choices[0] for c in served.client.completions.create(model="", prompt=["Go:"], logprobs=0, stream=True)]
    assert [chunk.text for chunk in chunks] == ["A b c", " d", ""]
    assert chunks[1].logprobs.text_offset == [8]


def test_timings_count_side_wins_forced_guesses_and_other_branches_apart(serve):
    first, second, *rest = SCRIPT[0].guesses
    guesses = (dataclasses.replace(first, side=True), dataclasses.replace(second, drafter="grammar"), *rest)
    beaten = Branch(token_id=1, text="The", source=first.source, verdict=Verdict.REJECTED, parent=-1)
    timings = serve([dataclasses.replace(SCRIPT[0], guesses=guesses, branches=(beaten,) * 3)]).chat().timings
    assert [timings[f"draft_n{name}"] for name in ("", "_accepted", "_side_wins", "_forced", "_branched")] == [
        4,
        2,
        1,
        1,
        3,
    ]


@pytest.mark.parametrize(("seed", "seeds"), [(None, [SEED, SEED + 1, SEED + 2]), (-2, [2**64 - 2, 2**64 - 1, 0])])
def test_each_choice_has_the_next_seed_and_the_prompt_counts_once(serve, seed, seeds):
    served = serve("One", "Two too", "Three")
    reply = served.chat(n=3, seed=seed)
    assert [(c.index, c.message.content) for c in reply.choices] == [(0, "One"), (1, "Two too"), (2, "Three")]
    assert [reply.seed, *(settings.seed for settings in served.engine.settings[1:])] == seeds
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (1, 4)
    queued = [(step.number, step.route, step.part) for step in served.activities if step.state == "queued"]
    assert queued == [(n, "/v1/chat/completions", (n, 3)) for n in (1, 2, 3)]
    assert (served.states(), len({id(step.trace) for step in served.activities if step.trace})) == (["done"] * 3, 3)


def test_the_client_puts_streamed_choices_together(serve):
    completions = serve("One", "Two too").client.chat.completions
    with completions.stream(model="", messages=HELLO, n=2, stream_options={"include_usage": True}) as stream:
        reply = stream.get_final_completion()
    told = [(choice.message.role, choice.message.content, choice.finish_reason) for choice in reply.choices]
    assert told == [("assistant", "One", "stop"), ("assistant", "Two too", "stop")]
    assert reply.usage.completion_tokens == 3


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_a_list_of_prompts_is_answered_in_order_or_refused_before_any_work(serve):
    served = serve("a", "b", "c", "d")
    reply = served.client.completions.create(model="", prompt=["Go", "Go on"], n=2, seed=5, logprobs=0)
    told = [(choice.index, choice.text, choice.logprobs.text_offset) for choice in reply.choices]
    assert told == [(0, "a", [2]), (1, "b", [2]), (2, "c", [5]), (3, "d", [5])]
    assert [settings.seed for settings in served.engine.settings] == [5, 6, 5, 6]
    assert (served.engine.prompts, reply.usage.prompt_tokens) == (["Go", "Go", "Go on", "Go on"], 3)
    status, body = served.call({"prompt": ["Go", "on " * 5000], "stream": True}, "/v1/completions")
    assert (status, body["error"]["param"], body["error"]["code"]) == (400, "prompt[1]", "context_length_exceeded")
    assert len(served.engine.prompts) == 4


def test_a_format_and_a_continuation_reach_the_engine(serve):
    served, begun = serve(), [*HELLO, {"role": "assistant", "content": "One,"}]
    served.chat(response_format={"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}})
    served.chat(response_format={"type": "json_object"})
    served.chat(begun)
    served.chat(begun, extra_body={"continue_final_message": True, "add_generation_prompt": False})
    asked = [(options["schema"], options["continue_final_message"]) for options in served.engine.options]
    assert asked == [(SCHEMA, False), ({"type": "object"}, False), (None, False), (None, True)]


def test_a_bad_schema_is_named_without_waiting_for_the_running_reply(serve):
    gate = Gate()
    served = serve([gate])
    served.send({})
    assert gate.reached.wait(20)
    huge = {"enum": [f"value {number}" for number in range(100_000)]}
    strict = {"type": "function", "function": {"name": "f", "parameters": BAD_SCHEMA, "strict": True}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [strict]}}
    for path, body, place in [
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": huge}}},
            "response_format.json_schema.schema",
        ),
        (CHAT, {"tools": [TOOL, strict], "tool_choice": allowed}, "tools[1].function.parameters"),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": BAD_SCHEMA}}}, "text.format.schema"),
        (
            RESPONSES,
            {"tools": [{"type": "web_search"}, {"type": "function", **strict["function"]}]},
            "tools[1].parameters",
        ),
        (
            MESSAGES,
            {"output_config": {"format": {"type": "json_schema", "schema": huge}}},
            "output_config.format.schema",
        ),
        (
            MESSAGES,
            {"tools": [{"name": "f", "input_schema": BAD_SCHEMA}], "tool_choice": {"type": "any"}},
            "tools[0].input_schema",
        ),
    ]:
        status, reply = served.call(body, path)
        assert (status, reply["error"]["message"].split()[0]) == (400, place)


def test_the_loaded_model_is_listed(serve):
    client = serve(model="org/name").client
    assert [model.id for model in client.models.list()] == ["org/name"]
    assert client.models.retrieve("org/name").max_model_len == 4096
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_a_request_sets_its_own_settings_and_the_next_has_the_defaults(serve):
    defaults = Settings(temperature=0.3, draft_max=2, draft_p_min=0.5, top_k=9)
    served = serve("Hi", defaults=defaults)
    own = {"draft_max": 6, "speculative.p_min": 0.1, "lookup": False, "leniency": 0.2, "top_k": -1, "draft_width": 3}
    own |= {"presence_penalty": 1.5, "frequency_penalty": -1, "logit_bias": {"17": -100}}
    served.chat(seed=-2, stop="END", temperature=1, max_completion_tokens=5, extra_body=own)
    served.chat(temperature=None)
    assert served.engine.settings == [
        Settings(
            draft_max=6,
            draft_width=3,
            presence_penalty=1.5,
            frequency_penalty=-1,
            logit_bias={17: -100},
            draft_p_min=0.1,
            lookup=False,
            leniency=0.2,
            seed=2**64 - 2,
            stop=["END"],
            temperature=1,
            max_tokens=5,
        ),
        defaults,
    ]


def test_harmless_fields_are_accepted(serve):
    harmless = {"tools": [], "user": "me", "n": 1, "frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}}
    harmless |= {"response_format": {"type": "text"}, "tool_choice": "auto", "store": False, "stop": [], "x": None}
    served = serve("Hi")
    assert served.call(harmless)[0] == served.call({"tools": [TOOL], "tool_choice": "none"})[0] == 200


def test_a_field_that_cannot_be_honoured_gets_a_400_that_names_it(serve):
    served = serve()
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    for name, value in [
        ("n", 0), ("n", 129), ("best_of", 2), ("frequency_penalty", 2.5), ("logit_bias", {"the": 5}),
        ("logit_bias", {"1": 101}), ("response_format", {"type": "xml"}), ("response_format", {"type": "json_schema"}),
        ("continue_final_message", True), ("add_generation_prompt", False), ("draft_width", 0), ("tool_choice", "any"),
        ("tool_choice", "required"), ("tools", [{}]), ("mirostat", 2), ("temperature", -1),
        ("temperature", "hot"), ("temperature", math.nan), ("max_completion_tokens", 0), ("draft_max", 99),
        ("stream", "yes"), ("stop", [1]), ("top_logprobs", 3), ("top_logprobs", 21), ("stream_options", 1),
        ("messages", []), ("messages", [{"role": "cat"}]), ("messages", [{"role": "user"}]), ("messages", picture),
        ("chat_template_kwargs", {"other": 1}), ("\ud83d", 1),
    ]:  # fmt: skip
        status, body = served.call({name: value})
        assert (status, body["error"]["type"]) == (400, "invalid_request_error"), name
        assert body["error"]["param"].startswith(name) and name in body["error"]["message"]
    for name, value in [("prompt", []), ("prompt", ["a"] * 1025), ("prompt", [1]), ("suffix", "x"), ("echo", True)]:
        assert served.call({"prompt": "a", name: value}, "/v1/completions")[1]["error"]["param"] == name
    assert served.engine.prompts == []


def test_other_mistakes_get_errors_in_the_same_shape(serve):
    served = serve()
    replies = [served.call(body) for body in ("{", "[]", b"\xff", "[" * 100_000)]
    replies += [served.call(None, method="GET"), served.call({}, "/chat/completions")]
    assert [status for status, _ in replies] == [400, 400, 400, 400, 405, 404]
    assert all(body["error"].keys() == {"message", "type", "param", "code"} for _, body in replies)


def test_without_a_model_the_server_says_so(serve):
    served = serve(model=None)
    assert list(served.client.models.list()) == []
    with pytest.raises(openai.InternalServerError, match=r"503.*No model is loaded"):
        served.chat()
    assert [
        served.call(None, "/health", "GET")[0],
        served.call({"messages": HELLO}, f"{MESSAGES}/count_tokens")[0],
    ] == [503, 503]


def test_a_failure_reaches_the_client_and_the_next_request_works(serve):
    served = serve([SCRIPT[0], NotEnoughMemoryError("Memory ran out.")], [KeyError("secret")], "Fine")
    with pytest.raises(openai.APIError, match="Memory ran out"):
        list(served.chat(stream=True))
    assert served.call({})[0] == 500
    assert served.chat().choices[0].message.content == "Fine"
    assert served.states() == ["failed", "failed", "done"]

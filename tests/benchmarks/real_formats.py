"""Tries thinking, tool calls, continuation, resumption and a schema on real weights that can do all of them.

    python tests/benchmarks/real_formats.py [MODEL] [--draft MODEL]

It prints each reply, and exits with 1 if one is wrong. A resumed reply equals the unbroken one on the tuned runners.
"""

import argparse
import json
import sys
from pathlib import Path

import jsonschema

sys.path.insert(0, str(Path(__file__).parents[1]))

import draftlight
from benchmarks.json_tasks import TEXT, WHOLE, record
from draftlight import CallReader, Settings, ToolCall, Trace

CITY = record(city=TEXT, country=TEXT, founded=WHOLE)
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Today's", "parameters": record(city=TEXT)}}
]
OSLO = [{"role": "user", "content": "Give the facts of Oslo as JSON."}]


def asking(text):
    return [{"role": "user", "content": text}]


def reply(engine, chat, settings=(), trace=None, **options):
    trace = trace or Trace()
    settings = Settings(**{"temperature": 0, "seed": 1, "thinking": False, "max_tokens": 60, **dict(settings)})
    for event in engine.events(chat, settings, resume=trace.token_ids, **options):
        trace.add(event)
    print(f"      {trace.thought!r} {trace.text!r} ({trace.finished.reason})", flush=True)
    return trace


def fits(trace):
    return trace.finished.reason == "end" and jsonschema.Draft202012Validator(CITY).is_valid(json.loads(trace.text))


def continuing(engine):
    chat = asking("Count from 1 to 9, with commas.")
    trace = reply(engine, [*chat, {"role": "assistant", "content": "1, 2, 3,"}], continue_final_message=True)
    yield "an answer is continued", trace.text.startswith(" 4, 5")
    whole, part = reply(engine, chat, {"stop": "4, 5"}), None
    while part is None or part.finished.reason == "length":
        part = reply(engine, chat, {"stop": "4, 5", "max_tokens": 2}, part)
    yield "a reply is resumed inside a stop string", (part.text, part.finished.stop) == (whole.text, "4, 5")


def schema(engine):
    plain, drafted = (reply(engine, OSLO, {"temperature": 0.7, "draft_max": most}, schema=CITY) for most in (0, None))
    yield "a schema is obeyed", fits(plain)
    yield "drafting keeps its text", plain.token_ids == drafted.token_ids and drafted.figures.forced > 0


def tools(engine):
    def calls(trace):
        reader = CallReader(TOOLS, engine.info.call_format)
        return [piece for piece in reader.push(trace.text) + reader.finish() if isinstance(piece, ToolCall)]

    chat = asking("What is the weather in Oslo and in Rome?")
    made = calls(reply(engine, chat, {"max_tokens": 90}, tools=TOOLS))
    yield "two calls are read", made == [ToolCall("weather", {"city": city}) for city in ("Oslo", "Rome")]
    chat.append({"role": "assistant", "tool_calls": [{"id": str(n), "function": vars(c)} for n, c in enumerate(made)]})
    chat += [{"role": "tool", "tool_call_id": str(n), "content": f"{c} °C"} for n, c in enumerate((-7, 23))]
    text = reply(engine, chat, tools=TOOLS).text
    yield "their results are used", "-7" in text and "23" in text
    trace = reply(engine, asking("Say hello."), tools=TOOLS, tool_choice="required", parallel_calls=False)
    yield "a required call is made", [list(call.arguments) for call in calls(trace)] == [["city"]]


def thinking(engine):
    system, on = {"role": "system", "content": "Think in one sentence."}, {"thinking": True, "temperature": 0.6}
    chat = [system, *asking("Hi!")]
    part = reply(engine, chat, on | {"max_tokens": 6})
    yield "a reply is cut off in its thought", part.finished.in_thought and not part.text
    start, whole = reply(engine, chat, on | {"max_tokens": 16}), reply(engine, chat, on | {"max_tokens": 200}, part)
    yield "it is resumed there", whole.token_ids[:16] == start.token_ids and whole.thought.startswith(start.thought)
    yield "thought and answer are apart", whole.thought and whole.text and "think>" not in whole.thought + whole.text
    begun = {"role": "assistant", "content": "", "reasoning_content": "Oslo, Norway, founded in 1040. That is"}
    brief = on | {"logit_bias": {engine.encode("</think>")[-1]: 15}, "max_tokens": 100}
    trace = reply(engine, [system, *OSLO, begun], brief, schema=CITY, continue_final_message=True)
    yield "a thought is continued, and a schema holds after it", trace.thought and fits(trace)


CHECKS = {check.__name__: check for check in (continuing, schema, tools, thinking)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--draft")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--threads", type=int)
    args, failed = parser.parse_args(), False
    with draftlight.load(args.model, args.draft, context=1024, threads=args.threads) as engine:
        for name, passed in (result for kind in args.only for result in CHECKS[kind](engine)):
            print("ok   " if passed else "FAILS", name, flush=True)
            failed |= not passed
    sys.exit(failed)


if __name__ == "__main__":
    main()

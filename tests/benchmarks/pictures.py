"""Questions about pictures, beside `llama-server` on the same ones. The two take turns.

Usage: python tests/benchmarks/pictures.py PICTURE... --server llama-server --gguf MODEL.gguf --mmproj MMPROJ.gguf

The first picture also pays for importing torch and loading the tower. The text that a second question is compared with
has as many tokens as the picture. `--check`, without llama.cpp's flags, compares a SmolVLM with transformers.
"""

import argparse
import json
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from first_token import DOCS, llama_server

import draftlight
from draftlight import Round, Settings
from draftlight.internal import Picture

SETTINGS = Settings(temperature=0, max_tokens=48, draft_max=0)
FIRST, LATER = "Describe this in detail.", ["Which colours does it have?", "Give it a title.", "What else is there?"]


def timed(began, arrivals, count, text):
    """Seconds to the first token, and the tokens and seconds after it."""
    return arrivals[0] - began, count - 1, arrivals[-1] - arrivals[0], text


def our_reply(engine, settings, chat):
    began, arrivals, rounds = time.perf_counter(), [], []
    for event in engine.events(chat, settings):
        if isinstance(event, Round):
            arrivals.append(time.perf_counter())
            rounds.append(event)
    return timed(began, arrivals, 1 + sum(len(one.tokens) for one in rounds[1:]), "".join(one.text for one in rounds))


def their_reply(post, chat):
    began, arrivals, text = time.perf_counter(), [], ""
    body = {"messages": chat, "stream": True, "temperature": 0, "max_tokens": SETTINGS.max_tokens}
    with post("v1/chat/completions", body) as lines:
        for line in lines:
            if line.startswith(b"data: {") and (piece := json.loads(line[6:])["choices"][0]["delta"].get("content")):
                arrivals.append(time.perf_counter())
                text += piece
    return timed(began, arrivals, len(arrivals), text)


def asking(about):
    return [{"role": "user", "content": [about, {"type": "text", "text": FIRST}]}]


def conversation(reply, about):
    chat = asking(about)
    turns = [reply(chat)]
    for question in LATER:
        chat += [{"role": "assistant", "content": turns[-1][3].strip()}, {"role": "user", "content": question}]
        turns.append(reply(chat))
    return turns


def text_like(engine, picture, number):
    text, tokens = (
        " ".join((DOCS / "models.md").read_text().split())[100 * number :][:8000],
        engine.count_tokens(asking(picture)),
    )
    while engine.count_tokens(asking({"type": "text", "text": text})) > tokens:
        text = text[:-20]
    return {"type": "text", "text": text}


def check(engine, model, picture):
    """Along the greedy reply: the share of probability that differs from transformers' in float32."""
    import torch
    import transformers

    chat, tokenizer = asking(picture.part), transformers.AutoTokenizer.from_pretrained(model)
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil.from_pretrained(model), tokenizer, 64
    )
    text = tokenizer.apply_chat_template(asking({"type": "image"}), tokenize=False, add_generation_prompt=True)
    inputs = processor(text=text, images=[picture.image()], return_tensors="pt")
    ids, reply = (
        inputs["input_ids"][0].tolist(),
        [one for round_ in engine.stream(chat, SETTINGS) for one in round_.token_ids],
    )
    ours = torch.tensor(engine._pair.target.logits(engine._prompter.encode(chat).ids + reply[:-1], len(reply)))
    with torch.no_grad():
        exact = transformers.Idefics3ForConditionalGeneration.from_pretrained(model, dtype=torch.float32)
        theirs = exact(torch.tensor([ids + reply[:-1]]), pixel_values=inputs["pixel_values"]).logits[0, -len(reply) :]
    distance, same = (ours.softmax(1) - theirs.softmax(1)).abs().sum(1) / 2, (ours.argmax(1) == theirs.argmax(1)).sum()
    print(
        f"ids equal: {engine.encode(chat) == ids}; distance {distance.mean():.3f}, at most {distance.max():.3f}; ",
        end="",
    )
    print(f"{same} of {len(reply)} likeliest tokens equal")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", nargs="+", type=Path)
    for name in ("server", "gguf", "mmproj"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--draft", help="also take turns with this draft, and Auto")
    parser.add_argument("--runner", default="auto")
    args = parser.parse_args()
    engine = draftlight.load(args.model, args.draft, args.runner, 4096)
    if args.check:
        for path in args.pictures:
            check(engine, args.model, Picture.read(path.read_bytes()))
        return
    flags, speeds = ["--mmproj", args.mmproj, "--ctx-size", "4096", "--parallel", "1"], {}
    before = psutil.Process().memory_info().rss
    with engine, llama_server(args.server, args.gguf, *flags, reply=their_reply) as theirs:
        plain, auto = (partial(our_reply, engine, replace(SETTINGS, draft_max=most)) for most in (0, None))
        for number, path in enumerate(args.pictures):
            picture = {"type": "image_url", "image_url": {"url": Picture.read(path.read_bytes()).url}}
            for name, reply in {
                "plain": plain,
                "llama-server": theirs,
                "Auto": args.draft and auto,
                "text": plain,
            }.items():
                if not reply:
                    continue
                engine.forget()
                turns = conversation(reply, text_like(engine, picture, number) if name == "text" else picture)
                speeds.setdefault(name, []).extend(turn[1:3] for turn in turns)
                later = statistics.median(turn[0] for turn in turns[1:])
                print(
                    f"{path.name}, {name}: first token {turns[0][0]:.1f} s, later questions {later:.3f} s", flush=True
                )
        print(f"The process grew by {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB.")
    for name, turns in speeds.items():
        tokens, seconds = map(sum, zip(*turns, strict=True))
        print(f"{name}: {tokens / seconds:.1f} tokens a second, over {tokens}")


if __name__ == "__main__":
    main()

"""Record llama-server's probabilities after pictures, for the tests of the llama.cpp runner.

Usage: python tests/benchmarks/record_llama_pictures.py BINARIES [MODEL MMPROJ PICTURE]

With a model, nothing is recorded: both programs answer two questions about the picture, and are compared.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "benchmarks")]

MARKER, TOKENS, BEST = "<__media__>", 6, 4
ASCII_ONLY = [[token, False] for token in range(128, 288)]  # It reports only whole characters.
ONE_BY_ONE = "--mtmd-batch-max-tokens", "1"
"""Otherwise it encodes Gemma 4's pictures together if they have as many rows, even an upright one with a wide one."""
os.environ["LLAMA_MEDIA_MARKER"] = MARKER


def written(chat):
    """The tiny models' template by hand, since the server puts line ends between a message's parts."""
    text, pictures = "", []
    for message in chat:
        parts = message["content"] if isinstance(message["content"], list) else [{"text": message["content"]}]
        text += f"<|im_start|>{message['role']}\n{''.join(part.get('text', MARKER) for part in parts)}<|im_end|>\n"
        pictures += [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
    return {"prompt_string": f"{text}<|im_start|>assistant\n", "multimodal_data": pictures}


def record(ask, prompt, tokens=TOKENS, **options):
    answer = ask("/completion", prompt=prompt, n_predict=tokens, temperature=0, n_probs=BEST, **options)
    places = answer["completion_probabilities"]
    best = [[[one["id"], round(one["logprob"], 3)] for one in place["top_logprobs"]] for place in places]
    return {"prompt": answer["tokens_evaluated"], "reply": [place["id"] for place in places], "best": best}


def record_guesses(binaries, folder, case):
    """Those of the first round after two pictures, and their shares of the drafter's best ten."""
    from families_against_llama_cpp import CANDIDATE, serving

    from support.library_pictures import CHATS, CONTEXT, save_seeing_pair

    pair = save_seeing_pair(folder, case)
    flags = ["--mmproj", folder / "mmproj-tiny-F32.gguf", "-c", str(CONTEXT), "--verbose", "--spec-type", "draft-mtp"]
    flags += ["--spec-draft-p-min", "0", "--spec-draft-n-max", "3", *["--model-draft", pair.draft] * (case != "MTP")]
    with serving(binaries, Path(pair.target), *flags, *ONE_BY_ONE) as (ask, log):
        first = record(ask, written(CHATS["another"]), logit_bias=ASCII_ONLY)["reply"][0]
    found = [
        [int(token), float(share)] for rank, _, token, share in CANDIDATE.findall(log.read_bytes()) if rank == b"0"
    ]
    return {"model": case, "chat": "another", "first": first, "guesses": found[:3]}


def record_tiny(binaries):
    from families_against_llama_cpp import serving

    from support.library_pictures import CHATS, CONTEXT, FAMILIES, save_for_library

    lines = []
    for name in FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(save_for_library(Path(folder), name))
            flags = "--mmproj", path.with_name("mmproj-tiny.gguf"), "-c", str(CONTEXT), *ONE_BY_ONE
            with serving(binaries, path, *flags) as (ask, _):
                for title, chat in CHATS.items():
                    found = record(ask, written(chat), logit_bias=ASCII_ONLY, cache_prompt=False)
                    lines.append(json.dumps({"model": name, "chat": title, **found}, separators=(",", ":")))
    for case in ("MTP", "assistant"):
        with tempfile.TemporaryDirectory() as folder:
            lines.append(json.dumps(record_guesses(binaries, Path(folder), case), separators=(",", ":")))
    (TESTS / "engine/runners/llama_cpp/llama_server_pictures.jsonl").write_text("\n".join(lines) + "\n", "utf-8")


def compare_smolvlm(binaries, model, mmproj, file):
    from families_against_llama_cpp import serving

    import draftlight
    from draftlight.vision.picture import Picture
    from support.seeing import user

    picture, questions, text, chat = Picture.read(file.read_bytes()), ("Describe this.", "What colour is it?"), "", []
    with (
        draftlight.load(model, runner="llama.cpp", context=2048, threads=1) as engine,
        serving(binaries, model, "--mmproj", mmproj, "-c", "2048") as (ask, _),
    ):
        for question in questions:
            text += f"User: {question}" if chat else f"<|im_start|>User:{MARKER}{question}"
            chat.append(user(question) if chat else user(picture, question))
            text += "<end_of_utterance>\nAssistant:"
            theirs = record(ask, {"prompt_string": text, "multimodal_data": [picture.url.partition(",")[2]]}, 24)
            events = list(engine.events(chat, draftlight.Settings(temperature=0, max_tokens=24, draft_max=0)))
            rounds = [event for event in events if isinstance(event, draftlight.Round)]
            prompt, answer = engine._prompter.encode(chat).ids, "".join(one.text for one in rounds)
            logits = engine._pair.target.logits([*prompt, *theirs["reply"][:-1]], len(theirs["reply"]))
            ours = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
            gaps = [
                abs(row[token] - np.exp(value))
                for row, best in zip(ours, theirs["best"], strict=True)
                for token, value in best
            ]
            print(f"{len(prompt)} tokens against {theirs['prompt']}: {answer!r}")
            print(f"  {sum(ours.argmax(1) == theirs['reply'])} of {len(ours)} likeliest tokens are equal;", end=" ")
            print(f"probabilities differ by {np.mean(gaps):.4f} on average, and at most by {max(gaps):.4f}")
            text += f" {answer.strip()}<end_of_utterance>\n"
            chat.append({"role": "assistant", "content": answer.strip()})


if __name__ == "__main__":
    (compare_smolvlm if sys.argv[2:] else record_tiny)(*map(Path, sys.argv[1:]))

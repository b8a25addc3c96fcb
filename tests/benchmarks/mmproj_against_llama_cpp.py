"""Check the reading of mmproj files against llama.cpp's own converter and server.

Usage: python tests/benchmarks/mmproj_against_llama_cpp.py SOURCE BINARIES [--only WORD] [--smolvlm FILE]

SOURCE is a copy of llama.cpp's repository, and BINARIES holds its llama-server. Each tiny random model is converted,
and its tower must come back as its folder has it. llama.cpp then writes a reply, in the turn of a picture and in the
one after. Along it, the CPU runner's logits from the GGUF files must agree with those from the folder, and with
llama.cpp's, in floats to a third of what another picture changes.
The pictures have sizes that neither program changes, but for a last one, which is only reported.

FILE is a GGUF file of SmolVLM-256M-Instruct or -500M-Instruct with its mmproj file beside it, to be checked instead.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from families_against_llama_cpp import serving

sys.path.insert(0, str(Path(__file__).parents[1]))

MARKER, CONTEXT, REPLY, LIKELIEST = "<picture>", 2048, 16, 10
SIZES = {"idefics3": (64, 64), "qwen3": (256, 256), "gemma3": (32, 32), "gemma4": (240, 168)}
ODD_SIZE = (333, 101)
CHANGES = {
    "gemma3": {"num_hidden_layers": 6, "layer_types": ["sliding_attention"] * 5 + ["full_attention"]},
    "gemma4 small": {"hidden_size": 1536},
}
"""As in real models: the converter assumes Gemma 3's pattern, and llama.cpp knows E2B by its width."""
WRITTEN = {"gemma3": f"\n\n{MARKER}\n\n"}
"""transformers sets Gemma 3's picture between blank lines, and llama.cpp does not."""


def convert(folder, name):
    """The converter's own code, given the few values that real models have and the tiny ones lack."""
    import conversion
    import gguf
    from safetensors.numpy import load_file, save_file

    from support.seeing import save_seeing
    from support.tiny_gguf import write_tokenizer
    from support.tiny_mmproj import full_tokenizer

    def change(file, edit):
        edit(values := json.loads((folder / file).read_text()))
        (folder / file).write_text(json.dumps(values))

    window = {"sliding_window": 512} if "gemma" in name else {}  # So that every layer of a reply sees the picture.
    model = save_seeing(folder, name, calm=True, max_position_embeddings=CONTEXT, **window | CHANGES.get(name, {}))
    (tokenizer := full_tokenizer(model)).save_pretrained(folder)
    weights = {key: one.copy() for key, one in load_file(folder / "model.safetensors").items()}
    if name == "gemma3":
        inner = {key.replace("vision_tower.", "vision_tower.vision_model."): one for key, one in weights.items()}
        save_file(inner, folder / "model.safetensors", {"format": "pt"})
        change("preprocessor_config.json", lambda values: values.update(image_seq_length=16))
    if name == "gemma4 unified":
        change("config.json", lambda values: values.update(audio_config={"audio_embed_dim": 640}))
        sound = {"model.embed_audio.embedding_projection.weight": np.zeros((64, 640), np.float32)}
        save_file(weights | sound, folder / "model.safetensors", {"format": "pt"})
    architecture, files = type(model).__name__, folder / "gguf"
    text = conversion.get_model_class("VLlama3ForCausalLM" if name == "smolvlm" else architecture)
    text.set_vocab, text.no_mtp = lambda self: write_tokenizer(self.gguf_writer, tokenizer), True
    files.mkdir()
    text(folder, gguf.LlamaFileType.ALL_F32, files / "tiny.gguf").write()
    tower = conversion.get_model_class(architecture, mmproj=True)
    tower(folder, gguf.LlamaFileType.ALL_F32, files / "mmproj-tiny.gguf").write()
    if name != "smolvlm":  # No mmproj file holds the tiny limits on a picture's size.
        (folder / "preprocessor_config.json").unlink()
    return files / "tiny.gguf"


def chats(size, is_tiny, seed=0):
    from support.seeing import picture, user

    more = "" if is_tiny else " Describe it in several sentences."  # Or a real model's reply is a sample of two tokens.
    first = [user(picture(seed, *size), f"What is it?{more}")]
    later = [*first, {"role": "assistant", "content": "A sea."}, user(f"And its colours?{more}")]
    return {
        "with a picture": first,
        "in the turn after": later,
        "resized": [user(picture(seed, *ODD_SIZE), f"What is it?{more}")],
    }


def their_reply(ask, checkpoint, chat, is_tiny):
    """The prompt's length, the reply, and for each of its tokens the likeliest ids with their log probabilities."""
    family = checkpoint.tower.config["model_type"]
    url, shown = chat[0]["content"][0]["image_url"]["url"], [*chat]
    shown[0] = {"role": "user", "content": [{"type": "image"}, *chat[0]["content"][1:]]}
    prompt = checkpoint.tokenizer().apply_chat_template(shown, tokenize=False, add_generation_prompt=True)
    for written in ("<image>", "<|vision_start|><|image_pad|><|vision_end|>", "<start_of_image>", "<|image|>"):
        prompt = prompt.replace(written, WRITTEN.get(family, MARKER))
    bias = [[token, False] for token in range(128, 288)] * is_tiny  # It reports only whole characters.
    options = {
        "n_predict": REPLY if is_tiny else 48,
        "temperature": 0,
        "n_probs": LIKELIEST,
        "logit_bias": bias,
        "return_tokens": True,
    }
    answer = ask("/completion", prompt={"prompt_string": prompt, "multimodal_data": [url.partition(",")[2]]}, **options)
    tops = [one["top_logprobs"] for one in answer["completion_probabilities"]]
    ids, logs = (np.array([[top[key] for top in row] for row in tops]) for key in ("id", "logprob"))
    return answer["timings"]["prompt_n"] + answer["timings"]["cache_n"], answer["tokens"], ids, logs


def our_logs(engine, chat, reply, ids, model=None):
    """From the CPU runner, or with `model` from its description in floats."""
    from draftlight.runners.cpu import reference

    tokens = [*engine._prompter.encode(chat).ids, *reply[:-1]]
    if model is None:
        logits = engine._pair.target.logits(tokens, len(reply)).astype(np.float64)
    else:
        logits = reference.logits(model, tokens, lambda inputs: inputs)[-len(reply) :]
    return np.take_along_axis(logits - np.logaddexp.reduce(logits, 1, keepdims=True), ids, 1)


def check(binaries, name, folder, path, size, is_tiny):
    import draftlight
    from draftlight.models.source import open_checkpoint

    checkpoint = open_checkpoint(str(path))
    ours, theirs = checkpoint.tower.tensors, open_checkpoint(str(folder)).tower.tensors
    furthest = max(np.abs(ours[key].floats() - one.floats()).max() for key, one in theirs.items())
    yield f"{name}: {len(ours)} tensors, at most {furthest:.1e} from the folder's", furthest < 3e-4  # F16's rounding.
    if name == "smolvlm":  # llama.cpp needs a token for a blank line after its tiles, which the tiny vocabulary lacks.
        return
    with serving(binaries, path, "--mmproj", checkpoint.mmproj, "-c", str(CONTEXT), "-t", "2") as (ask, _):
        answers = {
            title: (chat, their_reply(ask, checkpoint, chat, is_tiny)) for title, chat in chats(size, is_tiny).items()
        }
    model = checkpoint.model() if is_tiny else None
    with (
        draftlight.load(path, runner="cpu", context=CONTEXT) as from_file,
        draftlight.load(folder, runner="cpu", context=CONTEXT) as from_folder,
    ):
        for title, (chat, (length, reply, ids, logs)) in answers.items():
            on_runner, closest = (our_logs(from_file, chat, reply, ids, one) for one in (None, model))
            pairs = {
                "folder": (on_runner, our_logs(from_folder, chat, reply, ids)),
                "llama.cpp": (on_runner, logs),
                "llama.cpp in floats": (closest, logs),
                "another picture": (closest, our_logs(from_file, chats(size, is_tiny, 1)[title], reply, ids, model)),
            }
            apart = {key: np.median(np.abs(one - other)) for key, (one, other) in pairs.items()}
            prompt = from_file.encode(chat)
            # Without a picture, the real models' two kinds of 8-bit weights are already 0.1 apart.
            agrees = length == len(prompt) and max(apart["folder"], apart["llama.cpp"]) < (0.02 if is_tiny else 0.25)
            agrees &= apart["llama.cpp in floats"] < apart["another picture"] / (3 if is_tiny else 1)
            shown = ", ".join(f"{key} {one:.4f}" for key, one in apart.items() if is_tiny or "floats" not in key)
            yield (
                f"{name}, {title}: {len(prompt)} tokens to llama.cpp's {length}; log probabilities apart: {shown}",
                prompt == from_folder.encode(chat) and (agrees or title == "resized"),
            )


def results(args, scratch):
    from support.seeing import SEEING

    if args.smolvlm:
        size = "256M" if "256M" in args.smolvlm.name else "500M"
        yield from check(
            args.binaries, size, f"HuggingFaceTB/SmolVLM-{size}-Instruct", args.smolvlm, (2048, 512), False
        )
        return
    for name, (family, *_) in SEEING.items():
        if args.only in name:
            size = next(size for start, size in SIZES.items() if family.startswith(start))
            yield from check(args.binaries, name, scratch / name, convert(scratch / name, name), size, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--smolvlm", type=Path)
    args, passed = parser.parse_args(), True
    sys.path[:0] = [str(args.source), str(args.source / "gguf-py")]
    logging.disable(logging.WARNING)
    os.environ["LLAMA_MEDIA_MARKER"] = MARKER
    with tempfile.TemporaryDirectory() as scratch:
        for line, is_right in results(args, Path(scratch)):
            print(f"{line}{'' if is_right else '  WRONG'}", flush=True)
            passed &= bool(is_right)
    return not passed


if __name__ == "__main__":
    sys.exit(main())

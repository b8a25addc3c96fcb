import random

import pytest

from draftlight.internal import MAX_PICTURES
from draftlight_app.fitting import fit_chat, write_prompt
from draftlight_app.store import Attachment, Message, pictures_in
from support.pictures import attached
from support.scripted import PICTURE_TOKENS, Scripted

count = Scripted().count_tokens
PICTURES = [attached(seed) for seed in range(16)]


def chat(*sizes, files=()):
    """A question with so many pictures for each, and replies between them."""
    turns = [Message(role="user", content=f"Q{n}", pictures=tuple(PICTURES[:size])) for n, size in enumerate(sizes)]
    turns[0] = Message(role="user", content="Q0", pictures=turns[0].pictures, attachments=files)
    return [message for turn in turns for message in (turn, Message(role="assistant", content="Yes"))][:-1]


def shown(prompt):
    return [len(pictures_in(message["content"])) for message in prompt if message["role"] == "user"]


@pytest.mark.parametrize("seed", range(25))
def test_old_turns_make_way_with_their_pictures(seed):
    chance = random.Random(seed)
    sizes = [chance.choice((0, 1, 3, 16)) for _ in range(chance.randint(1, 70))]
    context, files = chance.choice((2048, 8192, 65536)), (Attachment("a.txt", "word " * 300),) * (seed % 2)
    messages = chat(*sizes, files=files)
    fitted = fit_chat("", messages, count, context)
    kept = shown(fitted.prompt)
    assert kept == sizes[-len(kept) :]
    assert count(fitted.prompt) < context
    assert sum(kept) <= MAX_PICTURES
    assert bool(fitted.notices) == (len(kept) < len(sizes))
    if fitted.notices:  # No more than it takes.
        assert sum(kept) >= min(MAX_PICTURES, (context - 1400) / PICTURE_TOKENS) / 2 - 16
        assert write_prompt("", messages, fitted.coverage) == fitted.prompt


def test_a_model_that_cannot_see_gets_the_words_and_continue_keeps_to_that():
    messages = chat(2, 1, 0)
    fitted = fit_chat("", messages, count, 4096, sees=False)
    assert fitted.prompt[2]["content"] == "[A picture that you cannot see: shot0.png]\nQ1"
    assert "without 3 pictures" in fitted.notices[0].message
    assert write_prompt("", messages, fitted.coverage) == fitted.prompt
    assert fit_chat("", messages, count, 4096, fitted.coverage, written=5).prompt == fitted.prompt
    assert shown(fit_chat("", chat(2, 1), count, 4096, sees=False).prompt) == [0, 1]  # For the engine to refuse.

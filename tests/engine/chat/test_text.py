import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from draftlight.chat.text import Part, ReplyText
from draftlight.chat.vocabulary import Vocabulary
from support.puppet import fixed, puppet_engine, reciter, run
from support.tiny import CHATML, byte_tokenizer, sentencepiece_tokenizer


def words():
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["a", "b", "def", "?"])}, unk_token="?"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


def stream(tokenizer, ids, *options, **named):
    text, spans = ReplyText(Vocabulary(tokenizer), *options, **named), []
    for position, token in enumerate(ids):
        if not text.stopped:
            spans += text.push(token, position)
    return spans + text.flush()


@pytest.mark.parametrize(
    "tokenizer", [byte_tokenizer(), sentencepiece_tokenizer(False), sentencepiece_tokenizer(True), words()]
)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["a", " a", " ", "  ", "\n    def", "b", "🦜", "한", "\ufffd"]), max_size=12))
def test_the_joined_pieces_equal_one_full_decode(tokenizer, parts):
    ids = tokenizer.encode("b" + "".join(parts))
    assert "".join(span.text for span in stream(tokenizer, ids)) == tokenizer.decode(ids)


def test_a_reply_to_raw_text_keeps_its_first_space():
    tokenizer = sentencepiece_tokenizer(False)
    assert "".join(span.text for span in stream(tokenizer, tokenizer.encode("a b"), continues=True)) == " a b"


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text("abc", max_size=14), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_text_ends_before_the_first_stop_string_to_be_completed(text, stops):
    found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    expected = text[: min(found)[1]] if found else text
    spans = stream(BYTES, text.encode(), stops)
    assert [(span.text, span.position) for span in spans] == [(char, n) for n, char in enumerate(expected)]


BYTES = byte_tokenizer()


@pytest.mark.parametrize(
    ("part", "reply", "thought", "answer"),
    [
        (Part.OPENING, "\n<think>\nhm STOP</think>\n\nYes STOP no", "hm STOP", "Yes "),
        (Part.THOUGHT, "a < b </th</think> c", "a < b </th", " c"),
        (Part.OPENING, " <thing> and <think>", "", " <thing> and <think>"),
        (Part.OPENING, "<thi", "", "<thi"),
    ],
)
def test_thought_and_answer_are_split(part, reply, thought, answer):
    spans = stream(BYTES, reply.encode(), ["STOP"], part)
    assert ["".join(s.text for s in spans if s.thought is kind) for kind in (True, False)] == [thought, answer]


def test_a_template_that_opens_the_thought_still_gets_it_split_and_a_cut_is_told():
    tokenizer, chat = byte_tokenizer(CHATML + "<think>\n"), [{"role": "user", "content": "Hi"}]
    start = len(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False))
    engine = puppet_engine(reciter("so</think>\n\nHello", start=start), tokenizer=tokenizer)
    whole, cut = run(engine, fixed(0), chat), run(engine, fixed(0, max_tokens=2), chat)
    assert (whole.thought, whole.text, whole.finished.in_thought) == ("so", "Hello", False)
    assert (cut.thought, cut.text, cut.finished.in_thought) == ("so", "", True)
    assert "still thinking" in cut.notices[0].message

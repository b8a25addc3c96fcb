import html
import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from draftlight import DraftlightError, Reason
from draftlight_app.store import Attachment, Store, export_chats, export_text, prompt_messages
from draftlight_app.store.imports import importing

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Café?"},
    {"role": "assistant", "content": "Oui – bien sûr."},
]
WHOLE = json.dumps({"model": "gpt", "messages": MESSAGES}, ensure_ascii=False, indent=2)


def prompts(store):
    return [prompt_messages(chat.system_prompt, store.branch(chat.id)) for chat in store.chats()]


@pytest.mark.parametrize("reformat", [str, lambda text: json.dumps(json.loads(text), indent=1, sort_keys=True)])
def test_an_export_comes_back_whole(store, fill, take, export, reformat):
    with Store.temporary() as source:
        original = fill(source)
        text = export(source=source)
        trace = source.trace(source.branch(original.id)[1].id)
    assert take(reformat(text)).summary == "Imported 2 chats."
    assert export() == text
    answer = store.branch(store.chats()[0].id)[1]
    assert (store.trace(answer.id), len(answer.siblings)) == (trace, 2)
    assert json.loads(text)["chats"][0]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": '<file name="notes.txt">\ncafé\n</file>\n\nWhat is in it?'},
        {"role": "assistant", "content": "A word about coffee."},
        {"role": "user", "content": "Thanks"},
    ]


def test_an_export_of_format_1_is_read_whole(take, export, format_1_chats):
    take((Path(__file__).parent / "format_1.json").read_text("utf-8"))
    assert json.loads(export())["chats"] == format_1_chats


def test_an_import_neither_doubles_nor_replaces_a_chat(store, fill, take, export):
    chat = fill(store)
    text = export()
    assert take(text).summary == "Imported 0 chats. Skipped 2 that you already have."
    store.delete(chat.id)
    assert take(text).chat_ids == (chat.id,)
    store.add_message(chat.id, None, "Newer than the export")
    assert [len(take(text).chat_ids) for _ in range(2)] == [1, 0]
    assert store.branch(chat.id)[0].content == "Newer than the export"


def test_messages_edited_in_an_export_become_the_current_branch(store, fill, take, export):
    fill(store)
    document = json.loads(export())
    document["chats"][0]["messages"][2]["content"] = "By hand"
    (added,) = take(document).chat_ids
    branch = store.branch(added)
    assert [(m.content, len(m.siblings)) for m in branch] == [("What is in it?", 2), ("By hand", 3), ("Thanks", 1)]


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (WHOLE, 1),
        (MESSAGES, 1),
        ("\n".join(map(json.dumps, MESSAGES)), 1),
        (f"{json.dumps({'messages': MESSAGES})}\r\n\r\n" * 2, 2),
        ([{"messages": MESSAGES}] * 2, 2),
        ([MESSAGES] * 2, 2),
        ({"chats": [{"id": 7, "messages": MESSAGES}]}, 1),
        ([{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *MESSAGES[1:]], 1),
        *((WHOLE.encode(encoding), 1) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_openai_style_files_are_read_in_every_layout(store, take, content, count):
    take(content)
    assert prompts(store) == [MESSAGES] * count
    assert store.chats()[0].title == "Café?"


def test_tool_calls_are_kept_and_pictures_are_reported(store, take):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    rest = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "42", "tool_call_id": "1"},
    ]
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    assert take([{"role": "user", "content": parts}, *rest]).summary.endswith("not text: 1.")
    assert prompts(store) == [[{"role": "user", "content": "Look"}, *rest]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("# Markdown", "not valid JSON at line 1"),
        (WHOLE[:-30], "not valid JSON at line"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ("[" * 100_000, "nested too deeply"),
        ({"name": "package"}, 'no "messages"'),
        ({"messages": "hi"}, '"messages" must be a list'),
        ([{"messages": MESSAGES}, {"messages": [{"role": "cat", "content": ""}]}], 'Chat 2: Message 1: "role"'),
        ([{"role": "user", "content": 5}], '"content" must be'),
        ([{"role": "user", "text": "misnamed"}], '"content" must be text, but it is missing'),
        ({"messages": MESSAGES, "created": "01/02/2024"}, "01/02/2024"),
        ({"tree": [{"id": 1, "parent": 1, "role": "user", "content": ""}]}, "parent 1"),
        ({"tree": [], "settings": {"temperature": -1}}, "temperature"),
        ({"format": "draftlight-chats", "version": 2, "chats": []}, "newer Draftlight"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_by_name_and_imports_nothing(store, take, content, cause):
    with pytest.raises(DraftlightError, match=r"in\.json") as error:
        take(content)
    assert cause in str(error.value)
    assert store.chats() == []


def test_the_size_limit_spares_an_export_whose_chats_each_fit(store, take, export, monkeypatch):
    monkeypatch.setattr(importing, "MAX_BYTES", 2000)
    with Store.temporary() as source:
        for _ in range(20):
            source.create_chat()
        text = export(source=source)
    assert len(take(text).chat_ids) == 20
    with pytest.raises(DraftlightError, match="larger than"):
        take(json.loads(text))


def test_markdown_keeps_its_structure_whatever_the_text(store, reply, export):
    store.create_chat("Not asked for")
    chat = store.create_chat("List<int> *a*")
    question = store.add_message(chat.id, None, "See", [Attachment("a.md", "```\n# inside\n```")])
    cut, _ = reply(store, question, "```python\nx = 1", Reason.LENGTH)
    store.add_message(chat.id, cut.id, "Go on")
    page = MarkdownIt().render(export("markdown", [chat.id]))
    assert page.startswith("<h1>List&lt;int&gt; *a*</h1>")
    assert (page.count("<h1>"), page.count("<h2>User</h2>")) == (1, 2)
    assert "<em>The reply reached its limit.</em>" in page


PIECES = [
    *"\n\n\n \t\r\\`*_-+=#>|[]()!&<$~:.1a",
    "<!--",
    "<script>",
    "## User",
    "```",
    "---",
    "&amp;",
    "[a]: b",
    "    ",
]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join)


def page_of(question, answer):
    with Store.temporary() as store:
        chat, parent = store.create_chat("T"), None
        for role, text in [("user", question), ("assistant", answer), ("user", "THE END")]:
            parent = store.add_message(chat.id, parent, text, role=role).id
        return MarkdownIt().enable(["table", "strikethrough"]).render("".join(export_text(store, [chat], "markdown")))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(TEXTS, TEXTS)
@example("<!-- open\n## Assistant", "<!-- open\n\nUser\n---")
def test_in_markdown_every_typed_character_shows_and_no_message_hides_or_fakes_another(question, answer):
    page = page_of(question, answer)
    _, typed, _, end = re.split("<h2>.*</h2>", page)
    assert html.unescape(re.sub("<[^>]*>", "", typed)).split() == question.split()
    assert (end.strip(), page.count("<h1>")) == ("<p>THE END</p>", 1)
    assert "<script" not in page and "<!--" not in page


def test_a_reply_stays_markdown_with_its_tags_as_text():
    page = page_of("Hi", "## Plan\n\n**Use** List<T> or `Set<T>`\n\n```html\n<b>\n```")
    assert "<h4>Plan</h4>\n<p><strong>Use</strong> List&lt;T&gt; or <code>Set&lt;T&gt;</code></p>" in page
    assert '<code class="language-html">&lt;b&gt;' in page


def test_a_failed_export_leaves_the_earlier_file(store, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.json").write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(DraftlightError, match=r"out\.json: No space"):
        export_chats(store, tmp_path / "out.json", "json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]

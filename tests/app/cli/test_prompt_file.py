import json

import pytest

from draftlight import DraftlightError
from draftlight.measure import Question
from draftlight_app.cli.prompt_file import read_prompts

RECORDS = [{"id": 1, "category": "café", "prompt": "Line\u2028one\nand two"}, {"turns": ["Hi", "More"]}]
QUESTIONS = [Question("café", ("Line\u2028one\nand two",)), Question("prompts", ("Hi", "More"))]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


def read(tmp_path, text, name="prompts.txt", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_prompts(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("between", ["\n", "\r\n", "\r", "\n\n  \n"])
def test_json_lines_read_the_same_however_they_were_saved(tmp_path, encoding, between):
    assert read(tmp_path, between.join(LINES) + between, encoding=encoding) == QUESTIONS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_joined_files_keep_no_byte_order_mark(tmp_path, encoding):
    assert read(tmp_path, "".join(f"\ufeff{line}\n" for line in LINES), encoding=encoding) == QUESTIONS


def test_an_indented_array_reads_like_its_lines(tmp_path):
    assert read(tmp_path, json.dumps(RECORDS, indent=2), "prompts.json") == QUESTIONS


def test_plain_text_has_a_prompt_a_line(tmp_path):
    questions = read(tmp_path, "{x} is a set. Why?\r\n\r\n[Draft] a café menu\r\n", encoding="cp1252")
    assert [question.turns for question in questions] == [("{x} is a set. Why?",), ("[Draft] a café menu",)]


@pytest.mark.parametrize("name", ["prompts.jsonl", "prompts.txt"])
@pytest.mark.parametrize("number", [1, 4])
@pytest.mark.parametrize(
    "broken",
    [
        '{"prompt": "cut',
        "no record",
        '{"text": "Hi"}',
        '{"prompt": 5}',
        '{"turns": ["Hi", ""]}',
        '{"prompt": "\\ud800"}',
    ],
)
def test_a_broken_line_is_named_by_its_number(tmp_path, name, number, broken):
    lines = [LINES[0], "", LINES[1]]
    lines.insert(number - 1, broken)
    with pytest.raises(DraftlightError, match=f"{name}, line {number} "):
        read(tmp_path, "\n".join(lines), name)


def test_an_empty_or_missing_file_is_refused(tmp_path):
    with pytest.raises(DraftlightError, match="holds no prompts"):
        read(tmp_path, "\ufeff\n\n")
    with pytest.raises(DraftlightError, match="Cannot read"):
        read_prompts(tmp_path / "none.jsonl")


@pytest.mark.parametrize("above", ["", "My prompts,\n\n"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_table_gives_a_prompt_a_row(tmp_path, above, delimiter):
    table = f'{above}Category~Prompt\r\nqa~"Why, then?"\r\n~\r\ncode~"Say ""hi""\r\ntwice"\r\n'
    questions = read(tmp_path, table.replace("~", delimiter), "a.csv")
    assert questions == [Question("qa", ("Why, then?",)), Question("code", ('Say "hi"\ntwice',))]


def test_a_table_of_one_column_needs_no_header(tmp_path):
    questions = read(tmp_path, '"Why, then?"\nSay hi, twice\n', "a.csv")
    assert [question.turns for question in questions] == [("Why, then?",), ("Say hi, twice",)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("id,text\n1,Hi", "no column named"), ("id,prompt\n1,Hi, you", "line 2 has more cells"), ('prompt\n"Hi', "quote")],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(DraftlightError, match=cause):
        read(tmp_path, text, "a.csv")

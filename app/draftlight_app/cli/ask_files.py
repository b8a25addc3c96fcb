"""The files and pictures of `draftlight ask`: their flags, and what was read of them."""

import argparse
import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from draftlight import DraftlightError, Engine
from draftlight.internal import Room
from draftlight_app.cli import ask_pictures, terminal
from draftlight_app.fitting import file_block, long_wait, places, tokens_of, what_was_read
from draftlight_app.store import (
    MOST_FILES,
    AttachedPicture,
    Attachment,
    Coverage,
    FileCoverage,
    Scan,
    ScanError,
    is_picture_file,
    joined,
    read_attachment,
    special_letters,
    write_ranges,
)


@dataclass
class _Named:
    path: Path
    as_picture: bool = False
    pages: list[str] = field(default_factory=list)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # One list keeps their order, so that each --pages follows its file.
    parser.add_argument(
        "--file",
        dest="files",
        action="append",
        type=lambda typed: _Named(Path(typed)),
        metavar="PATH",
        help="attach a file; may be repeated",
    )
    parser.add_argument(
        "--image",
        dest="files",
        action="append",
        type=lambda typed: _Named(Path(typed), as_picture=True),
        metavar="PATH",
        help="attach a PNG, JPEG, WebP or GIF picture, or a PDF's pages as pictures; may be repeated",
    )
    parser.add_argument(
        "--pages",
        dest="files",
        action="append",
        metavar="LIST",
        help="of the file before it, only these pages, or lines: 3-7,12",
    )
    parser.add_argument("--passages", action="store_true", help="give the model passages, even of files that fit whole")


def read(args: argparse.Namespace) -> tuple[tuple[Attachment, ...], tuple[AttachedPicture, ...]]:
    given, files, shown = _named(args.files or []), list[Attachment](), list[tuple[Path | Scan, str]]()
    if sum(not one.as_picture for one in given) > MOST_FILES:
        raise DraftlightError(f"A question takes at most {MOST_FILES} files.")
    for one in given:
        pages = ", ".join(one.pages)
        if one.as_picture:
            shown.append((ask_pictures.source_at(one.path), pages))
            continue
        try:
            files.append(_file(one, args))
        except ScanError as scan:
            terminal.note(f"{one.path.name} has no text, so its pages are given as pictures.")
            shown.append((Scan.whole(one.path, scan.pages), pages))
    merged: dict[int, Attachment] = {}
    for file in files:  # One that is named twice gives the pages of both.
        before = merged.get(file.key, file)
        merged[file.key] = (
            _with_pages(before, file.chosen) if before.chosen and file.chosen else replace(file, chosen="")
        )
    return tuple(merged.values()), ask_pictures.read(shown)


def offer_passages(files: tuple[Attachment, ...], engine: Engine) -> None:
    context = engine.info.context
    whole = (file_block(file, file.scope) for file in files if not file.passages)
    tokens = sum(tokens_of(text, engine.count_tokens, context) for text in whole)
    if tokens + Room.of(context).least < context and (wait := long_wait(engine, tokens)):
        terminal.note(f"Reading {tokens:,} tokens will take {wait}. With --passages or --pages it is quicker.")


def summary(files: tuple[Attachment, ...], coverage: Coverage | None) -> list[str]:
    return [
        what_was_read(one, file) + f" See {places(file, one.spans)}." * (one.in_passages and 0 < one.share < 1)
        for file, one in _paired(files, coverage)
    ]


def document(files: tuple[Attachment, ...], coverage: Coverage | None) -> dict[str, Any]:
    """For --json."""
    described = [
        {
            "name": file.name,
            "share": one.share,
            "how": one.how,
            "parts": [{f"{file.unit}s": file.numbers(span), "text": file.text[slice(*span)]} for span in one.spans],
        }
        for file, one in _paired(files, coverage)
    ]
    return {"files": described} if files else {}


def _named(flags: list[_Named | str]) -> list[_Named]:
    given: list[_Named] = []
    for item in flags:
        if isinstance(item, _Named):
            given.append(_Named(item.path, item.as_picture or is_picture_file(item.path)))
        elif given:
            given[-1].pages.append(item)
        else:
            raise DraftlightError("--pages must follow the --file or --image that it is for.")
    return given


def _file(named: _Named, args: argparse.Namespace) -> Attachment:
    file = replace(read_attachment(named.path, args.encoding), passages=args.passages)
    terminal.note_encoding(file.name, file.encoding, special_letters(file.text))
    if file.left_out:
        terminal.note(f"Left out of {file.name}: {file.left_out}.")
    if scan := Scan.within(named.path, file):
        pages = write_ranges(joined((number - 1, number) for number in scan.without_text))
        terminal.note(f"To give the pages without text as pictures, name it with --image too, and --pages {pages}.")
    return functools.reduce(_with_pages, named.pages, file)


def _with_pages(file: Attachment, typed: str) -> Attachment:
    """Besides those that it has."""
    return file.choosing(f"{file.chosen}, {typed}" if file.chosen else typed)


def _paired(files: tuple[Attachment, ...], coverage: Coverage | None) -> list[tuple[Attachment, FileCoverage]]:
    by_key = {file.key: file for file in files}
    return [(by_key[one.key], one) for one in coverage.files] if coverage else []

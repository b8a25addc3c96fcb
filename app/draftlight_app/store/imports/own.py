"""A chat of Draftlight's own export."""

import dataclasses
from typing import Annotated, Any

from msgspec import Meta, Struct

from draftlight import DraftlightError, settings_from_json, trace_from_json, validated
from draftlight_app.store import folders
from draftlight_app.store.coverage import Coverage
from draftlight_app.store.exporting import branch_json
from draftlight_app.store.imports import openai
from draftlight_app.store.imports.album import Album
from draftlight_app.store.imports.incoming import UNFIT, Fields, Incoming, within
from draftlight_app.store.packing import Packer
from draftlight_app.store.records import NEXT, Attachment, Message, Pictures, Status, Unsent, prompt_message
from draftlight_app.store.steps import steps_from_json


class _Node(Struct):
    id: int | None = None
    parent: int | None = None
    chosen: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 0
    content: Any = None
    status: Status = Status.DONE
    error: str = ""
    attachments: tuple[Attachment, ...] = ()
    pictures: Pictures = ()
    coverage: Coverage | None = None
    steps: Any = None
    trace: Any = None
    unsent: Unsent | None = None


def read_chat(fields: Fields, album: Album) -> Incoming:
    incoming = openai.read_head(fields, album)
    items: list[Any] | None = fields.take("messages", list, None)
    if any(isinstance(item, dict) and isinstance(item.get("content"), list) for item in items or ()):
        openai.read_list(Incoming(album), items or [])  # A chat that was cut out of its export has only these pictures.
    settings = fields.rest.get("settings")
    incoming.describe(
        uid=fields.take("id", str, ""), settings=None if settings is None else settings_from_json(settings)
    )
    incoming.describe(servers=fields.take("servers", tuple[str, ...], ()))
    if folder := fields.take("folder", str, ""):
        incoming.describe(folder=folders.checked(folder))
    incoming.unsent[NEXT] = _completed(incoming, fields.take("unsent", Unsent, Unsent()))
    _check_choices(incoming.unsent[NEXT])
    numbers: dict[int | None, int | None] = {None: None}
    named = []  # The tree, with those pictures too that the export had lost.
    for number, item in enumerate(fields.take("tree", list, list[Any]()), 1):
        with within(f"Entry {number} of its tree"):
            named.append(_read_node(incoming, item, numbers))
    if items not in (None, branch_json(incoming.chat, incoming.tree), branch_json(incoming.chat, named)):
        edited = Incoming(album, left_out=incoming.left_out)
        openai.read_list(edited, items or [])
        _overlay(incoming, edited)
    return incoming


def _read_node(incoming: Incoming, item: Any, numbers: dict[int | None, int | None]) -> Message:
    """Returns its message, as the export names its pictures."""
    fields = Fields(item)
    node = validated(fields.rest, _Node)
    for name in ("attachments", "pictures", "coverage", "steps"):
        fields.rest.pop(name, None)
    _check_choices(node)
    _check_choices(node.unsent)
    own_id = len(numbers) if node.id is None else node.id
    if node.parent not in numbers:
        raise DraftlightError(f"Its parent {node.parent} is not among the messages before it.")
    if own_id in numbers:
        raise DraftlightError(f"Its id {own_id} is used twice.")
    created, message = fields.take_date("created"), openai.read_message(incoming, fields, "content" in item)
    if isinstance(node.content, str):  # Exactly, even if it opens as another program's thought does.
        message = dataclasses.replace(message, content=node.content, thought=item.get("thought") or "")
    status = Status.INTERRUPTED if node.status is Status.STREAMING else node.status
    message = dataclasses.replace(
        message, chosen=node.chosen, status=status, error=node.error, attachments=node.attachments, created=created
    )
    steps = () if node.steps is None else steps_from_json(node.steps, message.content)
    message = dataclasses.replace(message, coverage=node.coverage, steps=steps)
    message = dataclasses.replace(message, pictures=node.pictures or message.pictures)
    found = message.mapping_pictures(lambda pictures: _found(incoming, pictures))
    numbers[own_id] = number = incoming.add(numbers[node.parent], found)
    if node.unsent is not None:
        incoming.unsent[number] = _completed(incoming, node.unsent)
    if node.trace is not None:
        if (trace := trace_from_json(node.trace)).text == message.content:
            parent = numbers[node.parent]
            if not parent or incoming.tree[parent - 1].question != trace.prompt:
                trace.prompt = ""  # An earlier release exported it, though the question was deleted.
            incoming.traces[number] = Packer().trace(trace)
        else:
            incoming.left_out["the rounds of replies whose text was changed"] += 1
    return dataclasses.replace(message, id=number, parent_id=numbers[node.parent])


def _completed(incoming: Incoming, typed: Unsent) -> Unsent:
    return dataclasses.replace(typed, pictures=_found(incoming, typed.pictures))


def _found(incoming: Incoming, named: Pictures) -> Pictures:
    """Only their names are taken on trust."""
    known = incoming.album.known
    incoming.left_out[UNFIT] += sum(one.digest not in known for one in named)
    return tuple(known[one.digest].called(one.name) for one in named if one.digest in known)


def _check_choices(holder: _Node | Unsent | None) -> None:
    for file in holder.attachments if holder else ():
        if file.chosen:
            file.choosing(file.chosen)


def _overlay(incoming: Incoming, edited: Incoming) -> None:
    """Make the edited messages the current branch. Where they differ from the tree, both are kept."""
    incoming.describe(system_prompt=edited.chat.system_prompt or incoming.chat.system_prompt)
    tree, parent = incoming.tree, None
    children: dict[int | None, list[Message]] = {}
    for message in tree:
        children.setdefault(message.parent_id, []).append(message)
    for message in edited.tree:
        siblings = sorted(children.get(parent, []), key=lambda sibling: (sibling.chosen, sibling.id), reverse=True)
        same = next(
            (one.id for one in siblings if not one.steps and prompt_message(one) == prompt_message(message)), None
        )
        parent = same or incoming.add(parent, message)
        if siblings and parent != siblings[0].id:
            tree[parent - 1] = dataclasses.replace(tree[parent - 1], chosen=siblings[0].chosen + 1)

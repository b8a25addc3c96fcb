"""Decides what of a chat and its files the model gets.

The last question comes first, then the exchange before it, then the files, then the older turns. So a file outlives the
turn that brought it: whole while it fits, and after that in passages. A picture goes with its turn.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from draftlight import Notice, Prompt
from draftlight.internal import MAX_PICTURES, Picture, Room, cuts_to_try, history_notice
from draftlight_app.fitting.passages import Selection, select
from draftlight_app.fitting.writing import file_block, files_of, words_alone, write_prompt
from draftlight_app.store import Attachment, Coverage, FileCoverage, How, Message, pictures_in, prompt_messages, text_in

Count = Callable[[Prompt], int]
"""Tokens of a text, or of a chat in its template."""
PASSAGE_TOKENS = 6000
"""The most for one question, however large the context: they are read anew for each."""
_LEAST_PASSAGE_TOKENS = 1500
_PASSAGE_SHARE = 0.85
"""Of the room that whole files leave. The rest is for the turns."""
_FRAME_TOKENS = 30
"""What a file in passages takes besides them: its tags, and a note."""
_PIECE = 16_384


@dataclass(frozen=True)
class Fitted:
    prompt: list[dict[str, Any]]
    """For `Engine.events` with `trim=False`, which refuses it if even the last question is too long."""
    coverage: Coverage | None
    notices: tuple[Notice, ...] = ()


def fit_chat(
    system_prompt: str,
    messages: Sequence[Message],
    count: Count,
    context: int,
    begun: Coverage | None = None,
    written: int = 0,
    sees: bool = True,
) -> Fitted:
    """For a reply to the last of `messages`. It has no side effects, and the messages need not be stored.

    A reply that goes on has `written` tokens already. It keeps the coverage that it has `begun` with while that fits.
    """
    if (not sees or (begun and begun.unseen)) and (words := words_alone(messages)) != list(messages):
        fitted = fit_chat(system_prompt, words, count, context, begun and replace(begun, unseen=0), written)
        return _with_unseen(fitted, messages, words)
    chat = _Chat(system_prompt, messages, count, context)
    if written and begun is None:  # Nothing was left out, or a release wrote it that kept no record.
        begun = chat.fit(Room.of(context))
    if begun is not None and chat.is_described_by(begun) and chat.fits(begun, written + 1):
        return Fitted(write_prompt(system_prompt, messages, begun), None if begun == Coverage() else begun)
    coverage = chat.fit(Room.of(context, written))
    notices = (history_notice(coverage.left_out, context),) if coverage.left_out else ()
    if notices and chat.is_crowded:
        notices = (Notice("history", f"{notices[0].message} A prompt also takes at most {MAX_PICTURES} pictures."),)
    return Fitted(
        write_prompt(system_prompt, messages, coverage), None if coverage == Coverage() else coverage, notices
    )


def _with_unseen(fitted: Fitted, messages: Sequence[Message], words: Sequence[Message]) -> Fitted:
    coverage = fitted.coverage or Coverage()
    if not (unseen := _pictures(messages[coverage.left_out :]) - _pictures(words[coverage.left_out :])):
        return fitted
    which = "a picture" if unseen == 1 else f"{unseen:,} pictures"
    notice = Notice("pictures", f"The model cannot see, so it had only the words of this chat, without {which}.")
    return Fitted(fitted.prompt, replace(coverage, unseen=unseen), (*fitted.notices, notice))


def picture_tokens(pictures: Sequence[Picture], count: Count) -> int:
    """What they add to a message."""
    if not pictures:
        return 0
    parts = [one.part for one in pictures]
    return count([{"role": "user", "content": parts}]) - count([{"role": "user", "content": ""}])


def tokens_of(text: str, count: Count, most: float) -> int:
    """Counting stops once it is past `most`."""
    total = 0
    for start in range(0, len(text), _PIECE):
        if (total := total + count(text[start : start + _PIECE])) > most:
            break
    return total


class _Chat:
    def __init__(self, system_prompt: str, messages: Sequence[Message], count: Count, context: int) -> None:
        self._system_prompt, self._messages, self._count, self._context = system_prompt, messages, count, context
        self.questions = [number for number, message in enumerate(messages) if message.role == "user"] or [0]
        self._files = {file: number for number, file in files_of(messages).values()}
        """The number of each one's message."""
        self.is_crowded = _pictures(messages) > MAX_PICTURES

    def is_described_by(self, coverage: Coverage) -> bool:
        """It may be of an import, or older than the deletion of a message."""
        keys = {one.key for one in coverage.files}
        places = {coverage.left_out, coverage.passages_at}
        return keys == {file.key for file in self._files} and places <= {0, *self.questions}

    def fits(self, coverage: Coverage, room: int) -> bool:
        return self._tokens(coverage) + room <= self._context

    def fit(self, room: Room) -> Coverage:
        everything = Coverage(0, tuple(map(_whole, self._files)))
        if not any(file.passages for file in self._files) and self.fits(everything, room.wanted):
            return everything
        # Sizes that are added up can be a few tokens off. The prompt itself decides.
        for slack in (0, *(self._context // part for part in (64, 16, 4, 1))):
            for coverage, needed in self._candidates(room, slack):
                if self.fits(coverage, needed):
                    return coverage
            if not self._files:
                break
        return coverage

    def _candidates(self, room: Room, slack: int) -> Iterator[tuple[Coverage, int]]:
        """The best first, each with the room that it must leave."""
        spare = self._context - self._core_tokens - slack
        whole = self._whole_files(spare - room.least)
        if len(whole) < len(self._files):
            spare -= room.wanted
            whole = self._whole_files(spare - min(PASSAGE_TOKENS, spare // 2))
        fixed, files = sum(self._file_tokens[file] for file in whole), {file: _whole(file) for file in whole}
        if rest := [file for file in self._files if file not in whole]:
            budget = self._budget(rest, spare - fixed, room.wanted + fixed)
            selection = self._select(rest, budget)
            if kept := self._kept(selection, files):
                yield kept, (room.wanted + room.least) // 2
            how: How = "spread" if selection.spread else "matches"
            files |= {file: FileCoverage(file.key, len(file.text), how, selection.spans[file]) for file in rest}
            fixed += sum(self._count(file_block(file, spans)) for file, spans in selection.spans.items() if spans)
        given = Coverage(0, tuple(files[file] for file in self._files), self.questions[-1] if rest else 0)
        for cut, needed in cuts_to_try(self._sizes, self.questions, fixed, self._context, room):
            yield replace(given, left_out=cut), needed

    def _whole_files(self, tokens: int) -> list[Attachment]:
        """The latest first, and of one message the shortest."""
        whole = []
        for file in sorted(self._files, key=lambda file: (-self._files[file], self._file_tokens[file])):
            if not file.passages and self._file_tokens[file] <= tokens:
                whole.append(file)
                tokens -= self._file_tokens[file]
        return whole

    def _budget(self, files: Sequence[Attachment], spare: int, taken: int) -> int:
        budget = min(PASSAGE_TOKENS, int(_PASSAGE_SHARE * (self._context - taken)), spare - _FRAME_TOKENS * len(files))
        if (total := sum(self._file_tokens[file] for file in files)) <= self._context and all(
            f.passages for f in files
        ):
            budget = min(budget, max(total // 3, _LEAST_PASSAGE_TOKENS))  # They were asked for, to save time.
        return max(budget, 0)

    def _select(self, files: Sequence[Attachment], budget: int) -> Selection:
        # A question that brings files is about those.
        brings = self.questions[-1] in self._files.values()
        fresh = [file for file in files if not brings or self._files[file] == self.questions[-1]]
        first = self.questions[-1] if brings and not self._messages[self.questions[-1]].content.strip() else 0
        asked = [self._messages[number].content for number in self.questions if number >= first]
        return select(files, fresh, asked, budget, self._count)

    def _kept(self, selection: Selection, whole: dict[Attachment, FileCoverage]) -> Coverage | None:
        """The last reply's, if its passages serve this question too. Then only the question has to be read."""
        earlier = reversed(self._messages[: self.questions[-1]])
        last = next((one.coverage for one in earlier if one.role == "assistant"), None)
        if last is None or not self.is_described_by(last) or max(self._files.values()) > last.passages_at:
            return None
        before = {one.key: one for one in last.files}
        same_kind = all(
            before[file.key] == whole[file] if file in whole else before[file.key].in_passages for file in self._files
        )
        holds = all(
            any(start <= passage.start and passage.end <= end for start, end in before[passage.file.key].spans)
            for passage in selection.core
        )
        return replace(last, unseen=0) if same_kind and holds else None

    def _tokens(self, coverage: Coverage) -> int:
        """Or any number past the context."""
        if self.is_crowded and _pictures(self._messages[coverage.left_out :]) > MAX_PICTURES:
            return self._context + 1
        prompt = write_prompt(self._system_prompt, self._messages, coverage)
        text = _text_of(prompt)
        if (
            len(text) > 4 * self._context
            and (rough := tokens_of(text, self._count, 2 * self._context)) > 2 * self._context
        ):
            return rough
        return self._count(prompt)

    @cached_property
    def _core_tokens(self) -> int:
        """Of what comes before any file. An exchange that fills half the context does not."""
        with_exchange = self._tokens(Coverage(self.questions[-2:][0]))
        return with_exchange if with_exchange <= self._context // 2 else self._tokens(Coverage(self.questions[-1]))

    @cached_property
    def _file_tokens(self) -> dict[Attachment, int]:
        return {file: tokens_of(file_block(file, file.scope), self._count, self._context) + 2 for file in self._files}

    @cached_property
    def _sizes(self) -> list[int]:
        """Of each message, without its files."""
        prompts = (prompt_messages("", [replace(message, attachments=())]) for message in self._messages)
        return [tokens_of(_text_of(prompt), self._count, self._context) + 1 + self._weigh(prompt) for prompt in prompts]

    def _weigh(self, prompt: list[dict[str, Any]]) -> int:
        """Its pictures. Among too many, each takes at least its share of the context, so cuts go by their number."""
        shown = [pictures_in(message["content"]) for message in prompt]
        least = sum(map(len, shown)) * (self._context // MAX_PICTURES + 1) * self.is_crowded
        return max(sum(picture_tokens(pictures, self._count) for pictures in shown), least)


def _pictures(messages: Sequence[Message]) -> int:
    return sum(len(message.all_pictures) for message in messages)


def _text_of(prompt: list[dict[str, Any]]) -> str:
    return "".join(text_in(message["content"]) for message in prompt)


def _whole(file: Attachment) -> FileCoverage:
    return FileCoverage(file.key, len(file.text), "chosen" if file.chosen else "whole", file.scope)

"""What is known of a model's chat format: how it marks a thought and a tool call, and how it ends a turn."""

from dataclasses import dataclass

from draftlight.chat.calls.format import CallFormat


@dataclass(frozen=True)
class Thought:
    open: str
    close: str
    leads: tuple[str, ...] = ()
    """In a format of channels an answer has markup too, and `close` ends any message. The first is the usual one."""

    @property
    def markup(self) -> str:
        return " ".join((self.open, self.close, *self.leads))


THINK = Thought("<think>", "</think>")
"""Read for every model, since fine-tunes learn it without their template's knowing."""
GEMMA_THOUGHT = Thought("<|channel>thought", "<channel|>")
"""The model may also open one in or after its answer, or write one of the two tokens by itself."""
HARMONY_THOUGHT = Thought(
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant",
    tuple(f"<|channel|>{name}<|message|>" for name in ("final", "commentary", "final <|constrain|>json")),
)


@dataclass(frozen=True, kw_only=True)
class ChatFormat:
    thought: Thought | None = None
    calls: CallFormat | None = None
    """None unless the template describes tools to the model, and the calls that it answers with can be read."""
    ends: frozenset[str] = frozenset()
    """Tokens that end the model's turn."""
    stop: tuple[str, ...] = ()
    """Text that ends it, where that is no token."""
    words_after_results: bool = False
    """The template writes the words that came before a call after its result, as Gemma 4's does."""
    spaced: bool = False
    """The template puts a space before an answer, and leaves that space to the model in a reply, as SmolVLM's does."""
    frame: str = ""
    """A short chat as the template writes it. The tokens in it are those that make turns."""

    @property
    def thoughts(self) -> tuple[Thought, ...]:
        return tuple(dict.fromkeys((self.thought or THINK, THINK)))

    @property
    def declining(self) -> tuple[str, ...]:
        """What ends a prompt that leaves the thought out. In gpt-oss the same text begins every turn."""
        return tuple(thought.close for thought in self.thoughts if thought is not HARMONY_THOUGHT)

    @property
    def markup(self) -> str:
        """All that the model writes within its turn besides text."""
        return " ".join(part.markup for part in (*self.thoughts, self.calls) if part)

"""What front ends show about a loaded engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from draftlight.chat.calls.format import CallFormat
from draftlight.chat.reasoning import Reasoning
from draftlight.trace.events import Notice


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    model: str
    draft: str | None = None
    trained_drafter: str | None = None
    """Its kind, such as `MTP`, if the draft is a trained drafter."""
    hosting_share: float = 0.0
    """For a trained drafter, every pass of the target multiplies with this share more weights, a plain one too."""
    runner: str
    description: str = ""
    """The runner's device and number format."""
    context: int
    notices: tuple[Notice, ...] = ()
    sampling_defaults: Mapping[str, float] = field(default_factory=dict)
    """The model maker's advice, by the names of `Settings`, for when thinking is left to the template."""
    sampling_by_thinking: Mapping[bool, Mapping[str, float]] = field(default_factory=dict)
    """The same with thinking on and off, if it can be switched."""
    can_switch_thinking: bool = False
    reasoning: Reasoning = field(default_factory=Reasoning)
    """What else the chat template knows of thinking."""
    has_tools: bool = False
    """The chat template describes tools to the model, and its calls can be read."""
    call_format: CallFormat | None = field(default=None, repr=False)
    """For `CallReader`."""
    sees: bool = False
    """It takes pictures."""
    cannot_see: str = ""
    """Otherwise why not, as a sentence that names the model."""
    checks_trees: bool = False
    """Otherwise every draft is a chain, whatever its width is set to."""

    def advising(self, settings: Mapping[str, Any]) -> "EngineInfo":
        """With `sampling_defaults` settled for the thinking that these values of `Settings` ask for, if they do."""
        thinking = settings.get("thinking")
        if thinking is None and settings.get("reasoning_effort") == "none":
            thinking = False
        if thinking is None or thinking not in self.sampling_by_thinking:
            return self
        return replace(self, sampling_defaults=self.sampling_by_thinking[thinking], sampling_by_thinking={})

"""A request, whichever API it came through."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from draftlight import EngineInfo, InvalidError, Settings, check_output
from draftlight_app.server.config import MAX_TOOLS
from draftlight_app.server.errors import ApiError, invalid
from draftlight_app.server.messages import Json
from draftlight_app.server.pictures import SentPicture, as_text, check_pictures, for_model, pictures_in

_QUESTION_CHARACTERS = 2000


@dataclass(kw_only=True)
class Ask:
    prompts: Sequence[str | list[Json]] = field(default_factory=list)
    """Raw texts, or one chat, whose pictures are not yet in the engine's form."""
    prompt_field: str = "messages"
    n: int = 1
    """Choices for each prompt."""
    settings: Json = field(default_factory=dict)
    """Those that the request sets, by the names of `Settings`."""
    tools: list[Json] = field(default_factory=list)
    tool_choice: str | Json = "auto"
    parallel_calls: bool = True
    schema: Json | None = None
    continues: bool = False
    trim: bool = False
    stream: bool = False
    logprobs: int | None = None
    """How many alternatives to give for each token; None for no log-probabilities at all."""
    counts_first: bool = False
    """The reply opens with the number of the prompt's tokens."""
    notices: list[str] = field(default_factory=list)
    """What is not honoured, though the request is answered."""
    places: dict[str, str] = field(default_factory=dict)
    """Where each schema stood in the request, by the engine's name for it."""
    size: int = 0
    """Of its body, in bytes."""

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.n

    def prompt(self, choice: int, info: EngineInfo) -> str | list[Json]:
        prompt = self.prompts[choice // self.n]
        return prompt if isinstance(prompt, str) else for_model(prompt, info)

    @property
    def pictures(self) -> list[SentPicture]:
        return [picture for message in self._chat for picture in pictures_in(message)]

    def check_pictures(self, info: EngineInfo) -> None:
        check_pictures(self._chat, info)

    def notices_for(self, info: EngineInfo) -> list[str]:
        return list(dict.fromkeys([*(text for one in self.pictures for text in one.notices(info)), *self.notices]))

    @property
    def _chat(self) -> list[Json]:
        return [] if isinstance(first := self.prompts[0], str) else first

    def question(self, choice: int) -> str:
        """For display."""
        prompt = self.prompts[choice // self.n]
        if not isinstance(prompt, str):
            last = next((message for message in reversed(prompt) if message["role"] != "system"), prompt[-1])
            prompt = as_text(last["content"], "[picture]")
        return prompt[:_QUESTION_CHARACTERS].encode(errors="replace").decode()

    def add_tool(self, name: str, description: str | None, schema: Json | None, strict: bool | None, at: str) -> None:
        """`at` is the place of its schema."""
        if len(self.tools) >= MAX_TOOLS:
            raise invalid("tools", f"may list {MAX_TOOLS:,} tools at most.")
        self.places[f"tools[{len(self.tools)}].function.parameters"] = at
        parameters = {"type": "object", "properties": {}} if schema is None else schema
        function = {"name": name, "description": description or "", "parameters": parameters}
        self.tools.append({"type": "function", "function": function | ({"strict": True} if strict else {})})

    def force_tool(self, name: str) -> None:
        self.tool_choice = {"type": "function", "function": {"name": name}}

    def allow_tools(self, names: list[str], mode: str) -> None:
        known = {tool["function"]["name"] for tool in self.tools}
        if unknown := [name for name in names if name not in known]:
            raise invalid("tool_choice", f"allows {unknown[0][:100]!r}, which is not among the tools.")
        self.drop_tools(known - set(names))
        self.tool_choice = mode

    def drop_tools(self, names: set[str]) -> None:
        kept = [index for index, tool in enumerate(self.tools) if tool["function"]["name"] not in names]
        if len(kept) == len(self.tools):
            return
        key = "tools[{}].function.parameters".format
        self.places |= {key(new): self.places[key(old)] for new, old in enumerate(kept)}
        self.tools = [self.tools[index] for index in kept]

    def set_schema(self, schema: Json | None, at: str) -> None:
        """None stands for any object."""
        self.schema, self.places["schema"] = {"type": "object"} if schema is None else schema, at

    @property
    def agent_notices(self) -> list[str] | None:
        """For `content_of`. A client that offers tools is taken for an agent."""
        return self.notices if self.tools else None

    @property
    def may_be_constrained(self) -> bool:
        return self.schema is not None or bool(self.tools) or self.tool_choice != "auto"

    def check_output(self) -> None:
        """Needs no model, so a bad schema is refused without waiting in the queue."""
        try:
            check_output(self.schema, self.tools, self.tool_choice)
        except InvalidError as error:
            raise self.refusal(error) from None

    def refusal(self, error: InvalidError) -> ApiError:
        return invalid(self.places.get(error.place, error.place), error.problem)

    @property
    def offered_tools(self) -> list[Json]:
        return [] if self.tool_choice == "none" else self.tools

    @property
    def options(self) -> Json:
        """The keyword arguments of `Engine.events`."""
        return {
            "tools": self.offered_tools,
            "tool_choice": self.tool_choice,
            "parallel_calls": self.parallel_calls,
            "schema": self.schema,
            "continue_final_message": self.continues,
            "trim": self.trim,
        }


@dataclass(frozen=True)
class Start:
    """What is known of a request once its reply begins."""

    info: EngineInfo
    settings: Settings
    prompt_tokens: int
    """0 unless `Ask.counts_first`."""

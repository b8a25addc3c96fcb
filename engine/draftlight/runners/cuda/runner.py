"""The CUDA runner."""

from collections.abc import Sequence

import torch

from draftlight.checkpoint.description import Model
from draftlight.checkpoint.footprint import model_footprint
from draftlight.checkpoint.formats import FLOAT_KINDS, describe_weights
from draftlight.runners.cuda import memory, selfcheck, setup
from draftlight.runners.cuda.graphs import recorder
from draftlight.runners.cuda.kernels.pick import MOST_ROWS, DeviceScores
from draftlight.runners.cuda.memory import WIDTHS, WORKSPACE
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.cuda.request import Picks
from draftlight.runners.cuda.torch_ops import TorchOperations, TorchProducts
from draftlight.runners.cuda.weights import load_weights
from draftlight.runners.protocol import USABLE, MemoryPlan, RunnerOptions, Scores, shared_prefix
from draftlight.runners.sampling import Floats, HostScores, Rule
from draftlight.runners.torch_memory import first_line, free_bytes, is_out_of_memory, release, trim
from draftlight.runners.tree import ROOT, Tree
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError, check_cancel
from draftlight.system.sizes import format_size
from draftlight.trace.events import Notice, Progress


class CudaRunner:
    """`nvrtc` and `triton` say which kernels to try. On the CPU they need the emulator and Triton's interpreter."""

    name = "cuda"
    cannot_rewind: str | None = None
    branches = False

    def __init__(
        self, model: Model, options: RunnerOptions, *, nvrtc: bool | None = None, triton: bool | None = None
    ) -> None:
        self.device = setup.choose_device(options.device)
        self.vocab_size, self.context = model.description.vocab_size, options.context
        self.description = ""
        self.notices: list[Notice] = []
        self.fallbacks: list[str] = []
        """The notices that tell of a slower path."""
        self.inexact_width: int | None = None
        self._footprint = model_footprint(model)
        self._tokens: list[int] = []
        self._passes: Passes | None = None
        self._plan: MemoryPlan | None = None
        on_gpu = self.device.type == "cuda"
        try:
            with setup.current(self.device):
                self._start(model, options, on_gpu if nvrtc is None else nvrtc, on_gpu if triton is None else triton)
        except BaseException as error:
            self._passes = None
            release(error)
            if isinstance(error, DraftlightError) or not isinstance(error, Exception):
                raise
            if not is_out_of_memory(error):
                raise UnsupportedError(f"The CUDA runner could not start: {first_line(error)}") from error
            free = 0 if self._plan is None else free_bytes(self.device)  # None: CUDA itself found no room.
            raise self._too_big(model.name, free) from error
        trim()

    def _start(self, model: Model, options: RunnerOptions, nvrtc: bool, triton: bool) -> None:
        def step(message: str, done: int, total: int) -> None:
            check_cancel(options.cancel)
            options.progress(Progress("compile", message, done, total))

        def works(problem: str | None, what: str) -> bool:
            self.fallbacks += [f"Slower torch operations stand in for {what} ({problem})."] if problem else []
            return problem is None

        device, epsilon = self.device, model.description.norm_epsilon
        step("Starting the CUDA runner", 0, 0)
        compares_bits = (device.type == "cuda" or nvrtc) and not options.drafting
        nvrtc = nvrtc and works(setup.nvrtc_problem(device), "the GPU kernels of matrix products and picks")
        triton = triton and works(setup.triton_problem(device), "the GPU kernels of attention and norms")
        plan = self._plan_memory(model.name, options, options.drafting and nvrtc)
        target = setup.choose_target(self._footprint, plan, device, nvrtc or triton)
        weights, self.chunk = load_weights(model, options, plan, target), plan.chunk
        trim()
        passes = self._passes = Passes(weights, self.context, TorchProducts(), TorchOperations(epsilon, target.dtype))
        offers = setup.offers(epsilon, target, plan.chunk, nvrtc, triton)
        self.fallbacks += selfcheck.start(passes, offers, nvrtc, recorder(device), step)
        self.notices += [Notice("runner", message) for message in self.fallbacks]
        if compares_bits and (width := selfcheck.first_inexact_width(passes)):
            self.inexact_width = width
            message = (
                f"On this GPU a pass of {width} tokens rounds differently from a pass of one, so at a near tie a reply "
                "with drafting can part from the plain reply of the same seed."
            )
            self.notices.append(Notice("runner", message))
        stored = [model[matrix] for matrix in model.description.matrices()]
        parts = [
            f"{setup.device_name(device)} ({device})" if device.type == "cuda" else "CPU",
            describe_weights((tensor, memory.held_as(tensor.kind, plan.wide)) for tensor in stored),
            passes.network.products.name,
            passes.network.ops.name,
            f"picks on the {'GPU' if passes.picker else 'CPU'}",
            "graphs" if passes.graphs else "no graphs",
        ]
        self.description = ", ".join(parts)

    def _plan_memory(self, name: str, options: RunnerOptions, cheap_guesses: bool) -> MemoryPlan:
        """The plan that was given, unless what it assumed no longer holds. Refuses what cannot fit."""
        plan, free = options.memory, free_bytes(self.device)
        if plan is None or plan.total > free or options.drafting != cheap_guesses:
            plan = memory.plan(self._footprint, self.context, int(USABLE * free), cheap_guesses)
        self._plan = plan
        if plan.total > free:
            raise self._too_big(name, free)
        if not (plan.wide or cheap_guesses) and any(one.kind in FLOAT_KINDS for one in self._footprint.matrices):
            exact = format_size(sum(memory.matrix_bytes(matrix, True) for matrix in self._footprint.matrices))
            message = (
                f"{name} runs with 8-bit weights. With 16 bits they take {exact}, besides the cache and a draft, and "
                f"the {setup.device_name(self.device)} has {format_size(free)} free."
            )
            self.notices.append(Notice("memory", message))
        return plan

    def _too_big(self, name: str, free: int) -> NotEnoughMemoryError:
        needs = self._plan or memory.plan(self._footprint, self.context, 0)
        return setup.too_big(name, self._footprint, needs, self.context, free, setup.device_name(self.device))

    @property
    def passes(self) -> Passes:
        if self._passes is None:
            raise DraftlightError("The model is unloaded. Load it again.")
        return self._passes

    def cached(self, tokens: Sequence[int]) -> int:
        return shared_prefix(self._tokens, tokens)

    def read(self, tokens: Sequence[int]) -> None:
        if self.cached(tokens) < len(tokens):
            self._advance(tokens, 0)

    def score(self, text: list[int], tree: Tree, rule: Rule, position: int, first: int = ROOT) -> Scores:
        tokens, last, picker = tree.after(text), len(tree.tokens) + 1, self.passes.picker
        if picker is None or last > MOST_ROWS:
            return HostScores(self.logits(tokens, last), text, tree, rule, position)
        self._advance(tokens, last, Picks(text, rule, position))
        return DeviceScores(picker.results, rule)

    def logits(self, tokens: Sequence[int], last: int) -> Floats:
        return self._advance(tokens, last).cpu().numpy()

    def forget(self) -> None:
        self._tokens = []

    def close(self) -> None:
        self._tokens, self._passes = [], None
        trim()

    def _advance(self, tokens: Sequence[int], last: int, picks: Picks | None = None) -> torch.Tensor:
        """Compute what is not cached, and wait: else progress, Stop and the picks would run ahead of the work."""
        if not last <= len(tokens) <= self.context:
            raise ValueError(f"Cannot score {last} of {len(tokens)} tokens in a context of {self.context}.")
        passes, cached = self.passes, self._tokens
        del cached[min(self.cached(tokens), len(tokens) - last) :]
        new = tokens[len(cached) :]
        if not 0 <= min(new) <= max(new) < self.vocab_size:  # A failed lookup would spoil the GPU for the process.
            raise ValueError(f"The model has no token {max(new)}.")
        try:
            with setup.current(self.device):
                while len(new) > (WIDTHS[-1] if picks else max(self.chunk, last)):
                    count = min(self.chunk, len(new) - last)
                    passes.run(new[:count], len(cached), 0)
                    cached += new[:count]
                    new = new[count:]
                if picks:
                    passes.queue(new, len(cached), last, picks)
                logits = passes.logits if picks else passes.run(new, len(cached), last)
                passes.wait()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            release(error)
            raise self._ran_out() from error
        cached += new
        return logits

    def _ran_out(self) -> NotEnoughMemoryError:
        self.chunk = WIDTHS[-1]  # A graph has its memory already.
        spare = -(-WORKSPACE // self._footprint.token_bytes)
        tokens = (self.context - spare) // 256 * 256
        smaller = f"a context of {tokens:,} tokens" if tokens >= 512 else "a smaller model"
        return NotEnoughMemoryError(
            f"The {setup.device_name(self.device)} ran out of memory, with {format_size(free_bytes(self.device))} "
            f"free. Try again: prompts are now read in smaller pieces. Otherwise {smaller} would fit."
        )

"""The CUDA runner."""

from collections import Counter
from collections.abc import Sequence

import torch

from draftlight.checkpoint.protocol import Checkpoint
from draftlight.runners.cuda import selfcheck, setup
from draftlight.runners.cuda.graphs import recorder
from draftlight.runners.cuda.memory import WIDTHS, WORKSPACE, Budget, budget, cache_bytes_per_token, choose_budget
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.cuda.torch_ops import TorchOperations
from draftlight.runners.cuda.weights import load_weights
from draftlight.runners.device_scores import DeviceScores
from draftlight.runners.protocol import RunnerOptions, Scores, shared_prefix
from draftlight.runners.torch_memory import first_line, free_bytes, is_out_of_memory, release, trim
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError, check_cancel
from draftlight.system.sizes import format_size
from draftlight.trace.events import Notice, Progress


class CudaRunner:
    """`kernels` and `eight_bits` overrule the runner's own choice. On the CPU, kernels need Triton's interpreter."""

    name = "cuda"
    cannot_rewind: str | None = None

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: RunnerOptions,
        *,
        kernels: bool | None = None,
        eight_bits: bool | None = None,
    ) -> None:
        self.device = setup.choose_device(options.device)
        self.vocab_size = checkpoint.architecture().vocab_size
        self.context = min(options.context, checkpoint.max_context)
        self.chunk = 512
        self.description = ""
        self.notices: list[Notice] = []
        self._tokens: list[int] = []
        self._passes: Passes | None = None
        self._needs: Budget | None = None
        try:
            with setup.current(self.device):
                self._start(checkpoint, options, kernels, eight_bits)
        except BaseException as error:
            self._passes = None
            release(error)
            if isinstance(error, DraftlightError) or not isinstance(error, Exception):
                raise
            if not is_out_of_memory(error):
                raise UnsupportedError(f"The CUDA runner could not start: {first_line(error)}") from error
            free = 0 if self._needs is None else free_bytes(self.device)  # None: CUDA itself found no room.
            needs = self._needs or budget(checkpoint, self.context, eight_bits=True)
            raise setup.too_big(checkpoint, needs, self.context, free, setup.device_name(self.device)) from error
        trim()

    def _start(
        self, checkpoint: Checkpoint, options: RunnerOptions, kernels: bool | None, eight_bits: bool | None
    ) -> None:
        def step(message: str, done: int, total: int) -> None:
            check_cancel(options.cancel)
            options.progress(Progress("compile", message, done, total))

        shape, device, on_gpu = checkpoint.architecture(), self.device, self.device.type == "cuda"
        step("Starting the CUDA runner", 0, 0)
        kernels = on_gpu if kernels is None else kernels
        if kernels and (problem := setup.triton_problem(shape, device)):
            kernels = False
            message = "Torch operations stand in for the GPU kernels, which is slower with 8-bit and 4-bit weights"
            self.notices.append(Notice("runner", f"{message} ({problem})."))
        eight_bits = self._plan(checkpoint, options.drafting and kernels, eight_bits)
        dtype = setup.choose_dtype(checkpoint, eight_bits, device, kernels)
        weights = load_weights(checkpoint, options, device, dtype, eight_bits)
        trim()
        passes = self._passes = Passes(weights, self.context, TorchOperations(shape, dtype))
        fast = setup.triton_operations(shape, dtype, device) if kernels else None
        fallbacks = selfcheck.start(passes, fast, recorder(device), step)
        self.notices += [Notice("runner", message) for message in fallbacks]
        sizes: Counter[str] = Counter()
        for matrix in weights.matrices():
            sizes[str(dtype).removeprefix("torch.") if matrix.kind == "F16" else matrix.kind] += matrix.nbytes
        kinds = " and ".join(kind for kind, _ in sizes.most_common(2))
        where = f"{setup.device_name(device)} ({device})" if on_gpu else "CPU"
        self.description = f"{where}, {kinds} weights, {passes.ops.name}, {'' if passes.graphs else 'no '}graphs"

    def _plan(self, checkpoint: Checkpoint, cheap_guesses: bool, eight_bits: bool | None) -> bool:
        """Refuse what cannot fit. True if floats must be rounded to 8 bits."""
        free, where = free_bytes(self.device), setup.device_name(self.device)
        if eight_bits is None:
            needs = choose_budget(checkpoint, self.context, free, cheap_guesses)
        else:
            needs = budget(checkpoint, self.context, eight_bits)
        self._needs = needs
        if needs.total > free:
            raise setup.too_big(checkpoint, needs, self.context, free, where)
        if needs.eight_bits and eight_bits is None and not cheap_guesses:
            exact = format_size(budget(checkpoint, self.context, False).total)
            message = (
                f"{checkpoint.name} runs with 8-bit weights. With 16 bits it needs {exact} and room for a draft, and "
                f"the {where} has {format_size(free)} free."
            )
            self.notices.append(Notice("memory", message))
        return needs.eight_bits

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
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)  # Else progress, and Stop, would run ahead of the work.

    def score(self, tokens: Sequence[int], last: int) -> Scores:
        return DeviceScores(self._advance(tokens, last), tokens)

    def forget(self) -> None:
        self._tokens = []

    def close(self) -> None:
        self._tokens, self._passes = [], None
        trim()

    def _advance(self, tokens: Sequence[int], last: int) -> torch.Tensor:
        if not last <= len(tokens) <= self.context:
            raise ValueError(f"Cannot score {last} of {len(tokens)} tokens in a context of {self.context}.")
        del self._tokens[min(self.cached(tokens), len(tokens) - last) :]
        try:
            with setup.current(self.device):
                while (left := len(tokens) - len(self._tokens)) > max(self.chunk, last):
                    self._run(tokens, min(self.chunk, left - last), 0)
                return self._run(tokens, left, last)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            release(error)
            raise self._ran_out() from error

    def _run(self, tokens: Sequence[int], count: int, last: int) -> torch.Tensor:
        start = len(self._tokens)
        new = tokens[start : start + count]
        logits = self.passes.run(new, start, last)
        self._tokens += new
        return logits

    def _ran_out(self) -> NotEnoughMemoryError:
        self.chunk = WIDTHS[-1]  # A graph has its memory already.
        spare = -(-WORKSPACE // cache_bytes_per_token(self.passes.weights.architecture))
        tokens = (self.context - spare) // 256 * 256
        smaller = f"a context of {tokens:,} tokens" if tokens >= 512 else "a smaller model"
        return NotEnoughMemoryError(
            f"The {setup.device_name(self.device)} ran out of memory, with {format_size(free_bytes(self.device))} "
            f"free. Try again: prompts are now read in smaller pieces. Otherwise {smaller} would fit."
        )

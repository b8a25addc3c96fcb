"""Puts a model and its trained drafter on the device, with the fastest path that passes the checks."""

from dataclasses import replace
from typing import NamedTuple

from draftlight.checkpoint.description import Description, Model
from draftlight.checkpoint.footprint import model_footprint
from draftlight.checkpoint.formats import FLOAT_KINDS, describe_weights
from draftlight.runners.cuda import attaching, guard, memory, selfcheck, setup, tree_check, trust
from draftlight.runners.cuda.graphs import recorder
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.cuda.torch_ops import TorchOperations, TorchProducts
from draftlight.runners.cuda.weights import load_weights
from draftlight.runners.protocol import USABLE, MemoryPlan, RunnerOptions
from draftlight.runners.torch_memory import first_line, free_bytes, is_out_of_memory, release, trim
from draftlight.system import gpu_history
from draftlight.system.errors import DraftlightError, NotEnoughMemoryError, UnsupportedError, check_cancel
from draftlight.system.sizes import format_size
from draftlight.trace.events import Notice, Progress


class Guest(NamedTuple):
    passes: Passes
    description: str
    notices: list[Notice]
    branches: bool


class Loaded:
    def __init__(self, model: Model, options: RunnerOptions, nvrtc: bool | None, triton: bool | None) -> None:
        gpu_history.require_no_fault()
        self.device = setup.choose_device(options.device)
        self.context, self._picture_rows = options.context, options.picture_rows
        self.description = ""
        self.notices: list[Notice] = []
        self.fallbacks: list[str] = []
        """The notices that tell of a slower path."""
        self.inexact_width: int | None = None
        self.branches, self.holds_tower = False, True
        self.tree_problem: str | None = None
        """None too for a model with recurrent layers, which takes chains by design."""
        self.footprint = model_footprint(model)
        self._guest: Passes | None = None
        self._fingerprint, self._guest_format = model.fingerprint, ""
        self.suspect: gpu_history.Part = "cuda"
        """The next step down, if the GPU fails in a reply."""
        self._key: str | None = None
        self._passes: Passes | None = None
        self._plan: MemoryPlan | None = None
        on_gpu = self.device.type == "cuda"
        try:
            with setup.current(self.device), guard.guarded("cuda", guard.CHECK_PATIENCE):
                kernels = on_gpu if nvrtc is None else nvrtc, on_gpu if triton is None else triton
                self._start(model, _lively(options), *kernels)
        except gpu_history.GpuFaultError:
            guard.never_free(self._passes)
            raise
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
        def works(problem: str | None, what: str) -> bool:
            self.fallbacks += [f"Slower torch operations stand in for {what} ({problem})."] if problem else []
            return problem is None

        device, epsilon, step = self.device, model.description.norm_epsilon, _reporter(options)
        step("Starting the CUDA runner", 0, 0)
        left_out = gpu_history.left_out()
        self.fallbacks += [message for part, message in left_out.items() if part not in ("cuda", "trees", "tower")]
        if options.sees and "tower" in left_out:
            self._keep_tower_off(left_out["tower"])
        self._short_heads, triton = "short head" not in left_out, triton and "triton" not in left_out
        compares_bits = (device.type == "cuda" or nvrtc) and not options.drafting
        nvrtc = nvrtc and works(setup.nvrtc_problem(device), "the GPU kernels of matrix products and picks")
        triton = triton and works(setup.triton_problem(device), "the GPU kernels of attention and norms")
        plan = self._plan_memory(model.name, options, options.drafting and nvrtc)
        target = setup.choose_target(self.footprint, plan, device, nvrtc or triton)
        weights = load_weights(model, options, plan, target)
        trim()
        self._target, self._kernels = target, (nvrtc, triton)
        passes = self._passes = Passes(weights, self.context, *self._in_torch(model.description)[:2], plan.chunk)
        offers = setup.offers(epsilon, target, plan.chunk, nvrtc, triton)
        record = None if "graphs" in left_out else recorder(device)
        self._key = trust.key(model, passes, offers, plan, options)
        trusted = bool(self._key and not self.fallbacks and gpu_history.has_passed(self._key))
        picks, short_head = nvrtc and "picks" not in left_out, self._short_heads and options.head_rows > 0
        picture_rows = options.picture_rows if options.sees else None
        chosen, told = selfcheck.start(passes, offers, picks, record, step, short_head, trusted, picture_rows)
        self.fallbacks += told
        self.suspect = "graphs" if chosen.suspect == "cuda" and passes.graphs else chosen.suspect
        self.notices += [Notice("runner", message) for message in self.fallbacks]
        recurrent = bool(model.description.delta_nets)
        if compares_bits and not trusted and (width := selfcheck.first_inexact_width(passes)):
            self.inexact_width = width
            message = (
                f"On this GPU a pass of {width} tokens rounds differently from a pass of one, so at a near tie a reply "
                "with drafting can part from the plain reply of the same seed."
            )
            self.notices.append(Notice("runner", message))
            self.tree_problem = "a token's bits change with the width of a pass"
        elif not recurrent:
            record = record if passes.graphs else None
            self.tree_problem = tree_check.start(passes, compares_bits, record, step, trusted)
        self.branches = not (self.tree_problem or recurrent)
        if self.tree_problem and not recurrent:
            message = f"{model.name} takes chains of guesses and not trees, which can be slower ({self.tree_problem})."
            self.notices.append(Notice("runner", message))
        if self.fallbacks or self.tree_problem:
            self._key = None
        elif self._key and not trusted:
            gpu_history.note_pass(self._key)
        self.description = _describe(model, passes, plan)

    def _in_torch(self, description: Description) -> selfcheck.Kernels:
        return selfcheck.Kernels(TorchProducts(), TorchOperations(description.norm_epsilon, self._target.dtype))

    def _plan_memory(self, name: str, options: RunnerOptions, cheap_guesses: bool) -> MemoryPlan:
        """The plan that was given, unless what it assumed no longer holds. Refuses what cannot fit."""
        plan, free = options.memory, free_bytes(self.device)
        if options.sees and plan and plan.total > free and not plan.tower_on_cpu:
            self._keep_tower_off("The GPU has less memory free than planned, so the processor encodes pictures.")
        if plan is None or plan.total > free or options.drafting != cheap_guesses or plan.chunk < self._picture_rows:
            plan = memory.plan(self.footprint, self.context, int(USABLE * free), cheap_guesses, self._picture_rows)
        self._plan = plan
        if plan.total > free:
            raise self._too_big(name, free)
        if not (plan.high_precision or cheap_guesses) and any(
            one.kind in FLOAT_KINDS for one in self.footprint.matrices
        ):
            exact = format_size(sum(memory.matrix_bytes(matrix, True) for matrix in self.footprint.matrices))
            message = (
                f"{name} runs with 8-bit weights. With 16 bits they take {exact}, besides the cache and a draft, and "
                f"the {setup.device_name(self.device)} has {format_size(free)} free."
            )
            self.notices.append(Notice("memory", message))
        return plan

    def _keep_tower_off(self, why: str) -> None:
        self.holds_tower = False
        self.notices.append(Notice("runner", why))

    def _too_big(self, name: str, free: int) -> NotEnoughMemoryError:
        needs = self._plan or memory.plan(self.footprint, self.context, 0, picture_rows=self._picture_rows)
        return setup.too_big(name, self.footprint, needs, self.context, free, setup.device_name(self.device))

    @property
    def passes(self) -> Passes:
        if self._passes is None:
            raise DraftlightError("The model is unloaded. Load it again.")
        return self._passes

    @property
    def state_format(self) -> str:
        guest = self._guest and self._guest_format
        return repr((self.description, self._target.dtype, self._fingerprint, guest, self.passes.cache.rings))

    def close(self) -> None:
        if gpu_history.has_fault():
            guard.never_free((self._passes, self._guest))
        if self._guest:
            self._guest.host = None
        self._passes = self._guest = None
        trim()

    def attach(self, drafter: Model, options: RunnerOptions) -> Guest:
        gpu_history.require_no_fault()
        if self._guest:
            self.detach(self._guest)
        footprint, free = model_footprint(drafter), free_bytes(self.device)
        plan = memory.plan(footprint, self.context, int(USABLE * free), drafting=self._kernels[0])
        try:
            if plan.weights + plan.cache > free:
                raise MemoryError
            with setup.current(self.device), guard.guarded(self.suspect, guard.CHECK_PATIENCE):
                return self._host(drafter, _lively(options), plan)
        except gpu_history.GpuFaultError:
            raise
        except BaseException as error:
            if self._guest:
                self.detach(self._guest)
            release(error)
            if isinstance(error, DraftlightError) or not isinstance(error, Exception):
                raise
            if not is_out_of_memory(error):
                raise UnsupportedError(f"The CUDA runner could not start the drafter: {first_line(error)}") from error
            raise NotEnoughMemoryError(
                f"{drafter.name} needs about {format_size(plan.total)}, and the {setup.device_name(self.device)} has "
                f"{format_size(free)} free. Load the model with a smaller context."
            ) from error

    def _host(self, drafter: Model, options: RunnerOptions, plan: MemoryPlan) -> Guest:
        host, branches = self.passes, not tree_check.switched_off()
        weights = load_weights(drafter, options, plan, self._target, host.weights)
        guest = Passes(weights, self.context, *self._in_torch(drafter.description)[:2], host=host)
        record = recorder(self.device) if host.graphs else None
        host.attach(guest)
        self._guest, self._guest_format = guest, f"{drafter.fingerprint} {plan.high_precision}"
        offers = setup.offers(drafter.description.norm_epsilon, self._target, host.chunk, *self._kernels)
        in_torch = self._in_torch(host.weights.description)
        own = trust.key(drafter, guest, offers, plan, options)
        key = self._key and own and f"{self._key} {own} {branches}"
        trusted, short_head = bool(key and gpu_history.has_passed(key)), self._short_heads and options.head_rows > 0
        told = attaching.start(guest, in_torch, offers, branches, record, _reporter(options), short_head, trusted)
        if key and not (trusted or told):
            gpu_history.note_pass(key)
        trim()
        notices = [Notice("runner", message) for message in told]
        return Guest(guest, _describe(drafter, guest, plan), notices, branches)

    def detach(self, guest: Passes) -> None:
        if gpu_history.has_fault():
            guard.never_free((self._passes, guest))
        elif guest is self._guest:
            self.passes.detach()
            self._guest = guest.host = None


def _lively(options: RunnerOptions) -> RunnerOptions:
    """Progress shows that the GPU does not hang."""

    def progress(event: Progress) -> None:
        guard.sign_of_life()
        options.progress(event)

    return replace(options, progress=progress)


def _reporter(options: RunnerOptions) -> selfcheck.Step:
    def step(message: str, done: int, total: int) -> None:
        check_cancel(options.cancel)
        options.progress(Progress("compile", message, done, total))

    return step


def _describe(model: Model, passes: Passes, plan: MemoryPlan) -> str:
    device, stored = passes.weights.device, [model[matrix] for matrix in model.description.matrices()]
    parts = [
        f"{setup.device_name(device)} ({device})" if device.type == "cuda" else "CPU",
        describe_weights((tensor, memory.held_as(tensor.kind, plan.high_precision)) for tensor in stored),
        passes.network.products.name,
        passes.network.ops.name,
        f"picks on the {'GPU' if passes.picker else 'CPU'}",
        "graphs" if passes.graphs else "no graphs",
    ]
    return ", ".join(parts)

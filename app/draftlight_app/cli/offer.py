"""The downloads that a command offers in a terminal: the pair that suits the machine, and a model's mmproj file."""

import getpass
import sys
from collections.abc import Callable

from draftlight import CancelledError, DraftlightError, internal, llama_cpp_status
from draftlight.internal import CataloguePair, GpuOffer, MissingMmproj, RefusedError, format_size
from draftlight.models import ModelInfo
from draftlight_app.cli.terminal import Reporter, cancel_on_interrupt, note


def offer_pair(with_draft: bool) -> tuple[str, str | None]:
    """The names of a target and its draft, which the user has agreed to download. Without a terminal, an error."""
    pair, gpu = internal.recommended_pair(), internal.gpu_offer()
    if not _can_ask():
        flags = f"{pair.target.name} --draft {pair.draft.name}"
        raise DraftlightError(
            f"There is no model on this machine yet. Run `draftlight` and choose one, or add `--model {flags}`, which "
            f"downloads {format_size(pair.download_size)}."
            + (f" {gpu.title}: {gpu.gain} `python launch.py setup llama` sets that up." if gpu else "")
        )
    if gpu:
        _offer_gpu(gpu)
        pair = internal.recommended_pair()
    note("There is no model on this machine yet. This one suits it:")
    refused: set[str] = set()
    while True:
        draft = pair.draft if with_draft else None
        _ask(pair, draft)
        try:
            _fetch(internal.fetch, [model.name for model in (pair.target, draft) if model])
            return pair.target.name, draft.name if draft else None
        except RefusedError as error:
            refused.add(error.repo)
            if not error.repo or (other := internal.next_pair(refused)) is None:
                raise DraftlightError("Nothing was loaded, since the hub refused the download.") from None
            pair = other
            note("The next best is:")


def offer_mmproj(missing: MissingMmproj) -> None:
    """Returns once the file is on the disk."""
    if not _can_ask():
        raise DraftlightError(
            f"{missing.model} cannot see pictures without its mmproj file. `{missing.command}` downloads that."
        )
    if not _agrees(missing.question):
        raise CancelledError("Stopped.")
    _fetch(internal.fetch_mmproj, [missing.model])


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def _ask(pair: CataloguePair, draft: ModelInfo | None) -> None:
    needs = internal.needs(pair.target, draft)
    note(f"\n  {pair.title}. {pair.note}\n  {needs.speed_summary}\n  {needs.memory.summary}\n  {needs.disk_summary}\n")
    if not _agrees("Download it?"):
        note("`draftlight models list` shows the other pairs, and `--model` takes any model.")
        raise CancelledError("Stopped.")


def _offer_gpu(offer: GpuOffer) -> None:
    note(f"{offer.title}?\n\n  {offer.gain}\n  {offer.work}\n")
    if not _agrees("Set it up?"):
        return
    try:
        with Reporter() as report, cancel_on_interrupt() as cancel:
            internal.install_llama_cpp(report, cancel)
        note(f"It is set up: {llama_cpp_status()}")
    except CancelledError:
        raise
    except DraftlightError as error:
        note(f"{error} Draftlight goes on without it.")


def _agrees(question: str) -> bool:
    while True:
        print(f"{question} [Y/n] ", end="", file=sys.stderr, flush=True)
        answer = (sys.stdin.readline() or "no").strip().lower()  # The end of input is no consent.
        if answer in ("", "y", "yes", "n", "no"):
            return not answer.startswith("n")


def _fetch(fetch: Callable[..., object], names: list[str]) -> None:
    """Tells of each refusal, and asks for a token where one would help."""
    while True:
        try:
            with Reporter() as report, cancel_on_interrupt() as cancel:
                for name in names:
                    fetch(name, progress=report, cancel=cancel)
            return
        except RefusedError as error:
            note(str(error))
            if not (error.token_helps and _take_token()):
                raise


def _take_token() -> bool:
    while True:
        try:
            if not (token := getpass.getpass("A token for this run, or Enter to go without: ").strip()):
                return False
            internal.use_token(token)
            return True
        except EOFError:
            return False
        except DraftlightError as error:
            note(str(error))

"""The pictures of `draftlight ask`: reading them, and finding out early whether the model sees."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from draftlight import DraftlightError, EngineInfo, models
from draftlight.internal import MAX_PICTURES_A_MESSAGE
from draftlight_app.cli.offer import offer_mmproj
from draftlight_app.cli.terminal import Reporter, note
from draftlight_app.seeing import remedy
from draftlight_app.store import AttachedPicture, Scan, ScanError, is_picture_file, read_attachment, read_picture


def source_at(path: Path) -> Path | Scan:
    """A PDF's pages are taken as pictures whether they have text or not."""
    if is_picture_file(path) or not _is_pdf(path):
        return path
    try:
        return Scan.whole(path, len(read_attachment(path).pages))
    except ScanError as scan:
        return Scan.whole(path, scan.pages)


def read(sources: Sequence[tuple[Path | Scan, str]]) -> tuple[AttachedPicture, ...]:
    """Of picture files, and of PDFs with the pages that were typed for them. All are counted before any is decoded."""
    chosen = [_pages(source, typed) for source, typed in sources]
    if (count := sum(map(len, chosen))) > MAX_PICTURES_A_MESSAGE:
        raise DraftlightError(f"A question takes at most {MAX_PICTURES_A_MESSAGE} pictures, and this one has {count}.")
    pictures: list[AttachedPicture] = []
    for (source, _), numbers in zip(sources, chosen, strict=True):
        pictures += source.pictures(numbers) if isinstance(source, Scan) else [read_picture(source)]
    for picture in pictures:
        if picture.animated:
            note(f"{picture.name} is animated. The model gets its first frame.")
    return tuple(pictures)


def require_sight(model: str) -> None:
    """Before the model is loaded or downloaded. What depends on the runner is left to `check_loaded`."""
    with Reporter() as report:
        info = models.look_up(model, progress=report)
    if info.mmproj:
        offer_mmproj(info.mmproj)
    elif info.cannot_see and not info.mmproj_path:
        raise DraftlightError(f"{model} cannot see pictures: {info.cannot_see}. {remedy(model)}")


def check_loaded(info: EngineInfo) -> None:
    if not info.sees:
        raise DraftlightError(f"{info.cannot_see} {remedy(info.model)}")


def document(pictures: Sequence[AttachedPicture]) -> dict[str, Any]:
    """For --json."""
    described = [{"name": one.name, "width": one.width, "height": one.height} for one in pictures]
    return {"pictures": described} if pictures else {}


def _is_pdf(path: Path) -> bool:
    with suppress(OSError):  # Reading it as a picture says why.
        if path.is_file():  # A pipe can be read only once.
            with path.open("rb") as file:
                return b"%PDF-" in file.read(1024)
    return False


def _pages(source: Path | Scan, typed: str) -> list[int]:
    if isinstance(source, Path):
        if typed:
            raise DraftlightError(f"{source.name} is a picture, so --pages cannot follow it.")
        return [1]
    if not typed and source.pages > MAX_PICTURES_A_MESSAGE:
        raise DraftlightError(
            f"{source.name} has {source.pages:,} pages, and a question takes at most {MAX_PICTURES_A_MESSAGE} as "
            "pictures. Choose some with --pages."
        )
    return source.choose(typed or f"1-{source.pages}")

"""`draftlight models`: list, get and remove models."""

import argparse
import math
from collections.abc import Callable
from typing import Any

from draftlight import BUILT_IN, DraftlightError, internal, models
from draftlight.internal import CataloguePair, Needs, format_size
from draftlight.models import ModelInfo
from draftlight_app.cli import flags
from draftlight_app.cli.terminal import Reporter, cancel_on_interrupt, console, note, print_json, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def add(name: str, summary: str, action: object) -> argparse.ArgumentParser:
        child = actions.add_parser(name, help=summary, description=summary)
        child.set_defaults(models_action=action)
        flags.add_json_flag(child)
        return child

    listing = add("list", "show the models on this machine and the recommended pairs", _list)
    listing.add_argument("--drafts-for", metavar="NAME", help="show which drafts fit this target instead")
    listing.add_argument("--hub", action="store_true", help="with --drafts-for, ask the hub for trained drafters too")
    getting = add("get", "download a model or a drafter, or resume its download", _get)
    getting.add_argument("name", metavar="NAME", help="a hub id, or owner/repo:Q8_0 for a GGUF file")
    getting.add_argument("--draft", metavar="NAME|auto", help="get a draft too; auto picks one that matches")
    getting.add_argument("--mmproj", action="store_true", help="get the file with which a GGUF model sees pictures too")
    getting.add_argument("--dry-run", action="store_true", help="only say what memory and disk it takes")
    flags.add_load_flags(getting, only=("context",))
    add("remove", "delete a model that Draftlight downloaded", _remove).add_argument("name", metavar="NAME")
    folders = add("folders", "show or change where Draftlight looks for models", _folders)
    folders.add_argument("--add", metavar="FOLDER", help="look here too")
    folders.add_argument("--forget", metavar="FOLDER", help="stop looking here; the files stay")
    cache = add("cache", "show, cap or clear the packed weights", _cache)
    cache.add_argument("--cap", type=_gigabytes, metavar="GB", help="keep at most so many gigabytes")
    cache.add_argument("--clear", action="store_true", help="delete them; the next load packs again")


def run(args: argparse.Namespace) -> int:
    args.models_action(args)
    return 0


def _gigabytes(text: str) -> int:
    try:
        if 0 <= float(text) < 1e9:
            return math.floor(float(text) * 1e9)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of gigabytes, at least 0, not {text!r}")


def _record(model: ModelInfo) -> dict[str, Any]:
    keys = ("name", "label", "reason", "ready", "origin", "format", "size", "missing", "removable", "drafter")
    record = {key: getattr(model, key) for key in (*keys, "on_llama_cpp")} | {"path": model.path and str(model.path)}
    return record | _sight(model)


def _sight(model: ModelInfo) -> dict[str, Any]:
    here = model.mmproj_path and {"path": str(model.mmproj_path), "size": model.mmproj_size}
    offered = model.mmproj and {"path": None, "size": model.mmproj.size or None}
    return {"sees": model.sees, "mmproj": here or offered}


def _show(title: str, entries: list[tuple[str, list[str]]]) -> None:
    """Each name has a line of its own, so that it is never cut and can be copied."""
    output = console()
    output.print(printable(title), style="bold", soft_wrap=True)
    for name, lines in entries:
        output.print(f"  {printable(name)}", soft_wrap=True)
        for line in lines:
            output.print(f"      {printable(line)}", style="dim", soft_wrap=True)


def _facts(model: ModelInfo, speed: str = "") -> list[str]:
    size = format_size(model.size) if model.size else ""
    label = f"{model.drafter} drafter" if model.drafter else model.badge
    own = "with a built-in drafter" * any(drafter.name == BUILT_IN for drafter in model.drafters)
    facts = ", ".join(filter(None, (label, speed, model.format, size, model.origin, own, model.sight)))
    lines = [facts] if model.badge in ("fast", "drafter") else [facts, model.reason]
    return [*lines, model.mmproj.command] if model.mmproj and model.ready else lines


def _list(args: argparse.Namespace) -> None:
    if args.drafts_for is not None:
        _list_drafts(args)
        return
    if args.hub:
        raise DraftlightError("--hub goes with --drafts-for NAME.")
    found, best = internal.local_models(), internal.recommended_pair()
    alone = {model.name: internal.needs(model) for model in found if model.is_target}
    offers = [(pair, internal.needs(pair.target, pair.draft)) for pair in internal.catalogue()]
    pairs: list[dict[str, Any]] = [
        {key: getattr(pair, key) for key in ("title", "note", "memory", "download_size", "tried", "older")}
        | {"target": pair.target.name, "draft": pair.draft.name}
        | {"recommended": pair.title == best.title}
        | _sight(pair.target)
        | _outlook(need)
        for pair, need in offers
    ]
    if args.json:
        records = [_record(model) | _outlook(alone.get(model.name)) for model in found]
        print_json({"models": records, "catalogue": pairs})
        return
    speeds = {name: need.speed for name, need in alone.items()}
    plain = [(model.name, _facts(model, speeds.get(model.name, ""))) for model in found if not model.drafter]
    _show("On this machine" if plain else "No models are on this machine yet.", plain)
    sections = {
        "Trained drafters on this machine": [(model.name, _facts(model)) for model in found if model.drafter],
        "Recommended pairs": [_offer(pair, need, best) for pair, need in offers if not pair.older],
        "Older pairs": [_offer(pair, need, best) for pair, need in offers if pair.older],
    }
    for title, entries in sections.items():
        if entries:
            print()
            _show(title, entries)


def _outlook(need: Needs | None) -> dict[str, Any]:
    fitting = need if need and need.memory.fits else None
    return {"tokens_per_second": need and need.tokens_per_second, "context": fitting and fitting.memory.context}


def _offer(pair: CataloguePair, need: Needs, best: CataloguePair) -> tuple[str, list[str]]:
    marks = " (suits this machine)" * (pair.title == best.title) + " (untried)" * (not pair.tried)
    sizes = f"{format_size(pair.download_size)} download, {format_size(need.memory.needed)} of memory"
    here = (need.speed, f"a context of {need.memory.context:,}") if need.memory.fits else ("too large here",)
    return f"{pair.title}: {', '.join(filter(None, (sizes, *here, pair.target.sight)))}{marks}", [
        f"draftlight models get {pair.target.name} --draft {pair.draft.name}"
    ]


def _usable(name: str) -> ModelInfo:
    with Reporter() as report:
        model = models.look_up(name, progress=report)
    if not (model.is_target or model.drafter):
        raise DraftlightError(model.reason if model.label == "incomplete" else f"{name} cannot be used. {model.reason}")
    return model


def _as_target(model: ModelInfo) -> ModelInfo:
    if model.drafter:
        raise DraftlightError(f"{model.name} is no target. {model.reason} Name that model, and this with --draft.")
    return model


def _list_drafts(args: argparse.Namespace) -> None:
    target, known = _as_target(_usable(args.drafts_for)), internal.local_models()
    if args.hub:
        with Reporter() as report, cancel_on_interrupt() as cancel:
            known += models.drafters_on_hub(target, cancel, progress=report)
    options = internal.drafts_for(target, known)
    if args.json:
        drafts = [
            _record(option.model) | {"fit": option.fit.kind, "fit_reason": option.fit.reason} for option in options
        ]
        print_json({"target": _record(target), "drafts": drafts})
        return
    entries = []
    for option in options:
        lines = [f"{'cannot draft for it' if option.fit.kind == 'unfit' else 'can draft for it'}: {option.fit.reason}"]
        if option.fit.kind != "unfit" and not option.model.at_hand:
            lines.append(f"draftlight models get {option.model.name}  ({format_size(option.model.missing)})")
        entries.append((option.model.name, lines))
    _show(f"Drafts for {target.name}" if options else f"No draft for {target.name} is known.", entries)
    if not args.hub and target.badge == "fast":
        note("With --hub, the hub is asked for trained drafters too.")


def _matching_draft(target: ModelInfo) -> ModelInfo | None:
    options = internal.drafts_for(target)
    return next((option.model for option in options if option.fit.kind == "same" and not option.crowds), None)


def _fitting(target: ModelInfo, draft: ModelInfo) -> ModelInfo:
    """Refuses a trained drafter that does not fit, once there is enough on the disk to tell."""
    if not (draft.drafter and draft.at_hand and (target.ready or draft.name == BUILT_IN)):
        return draft
    if (option := models.draft_option(target, draft)).fit.kind == "unfit":
        raise DraftlightError(f"{draft.name} cannot draft for {target.name}. {option.fit.reason}")
    return option.model


def _get(args: argparse.Namespace) -> None:
    target, wanted = _usable(args.name), args.draft or "none"
    if target.name == BUILT_IN or wanted != "none":
        _as_target(target)
    draft = None if wanted == "none" else _matching_draft(target) if wanted == "auto" else _usable(wanted)
    draft = draft and _fitting(target, draft)
    need = internal.needs(target, draft, getattr(args, "context", None))
    for model in filter(None, (target, draft)):
        note(f"{model.name}: {'. '.join(_facts(model))}")
    if target.is_target:
        note(f"{'' if need.memory.fits else 'Warning: memory is short. '}{need.memory.summary} {need.memory.details}")
        note(need.speed_summary)
    note(need.disk_summary)
    if args.mmproj and target.mmproj and target.mmproj.size:
        note(f"{target.mmproj.file} adds {format_size(target.mmproj.size)} to the download.")
    if not args.dry_run:
        if not need.disk_fits:
            raise DraftlightError("There is not enough disk. Make room, or set HF_HOME to a folder on another disk.")
        target = _fetch(target)
        if wanted == "auto" and draft is None:  # Now that the target is here, its vocabulary can be read.
            draft = _matching_draft(target)
        draft = draft and _fitting(target, _fetch(draft))
        if args.mmproj and not target.sees:
            target = _fetch(target, internal.fetch_mmproj)
    if wanted == "auto" and draft is None:
        note(f"No draft with the vocabulary of {target.name} is known that leaves room for its context.")
    if args.json:
        memory = {"needed": need.memory.needed, "free": need.memory.free, "context": need.memory.context}
        print_json({"model": _record(target), "draft": draft and _record(draft), "memory": memory} | _outlook(need))
    elif not args.dry_run:
        for model in filter(None, (target, draft)):
            print(printable(f"{model.name} is ready in {model.path or target.path}"))
        if args.mmproj and target.mmproj_path:
            print(printable(f"Its mmproj file is {target.mmproj_path}"))


def _fetch(model: ModelInfo, fetch: Callable[..., object] = internal.fetch) -> ModelInfo:
    with Reporter() as report, cancel_on_interrupt() as cancel:
        fetch(model.name, progress=report, cancel=cancel)
    return models.look_up(model.name)


def _remove(args: argparse.Namespace) -> None:
    freed = internal.remove(args.name)
    if args.json:
        print_json({"removed": args.name, "freed": freed})
    else:
        print(printable(f"Removed {args.name}, which freed {format_size(freed)}."))


def _folders(args: argparse.Namespace) -> None:
    if args.add is not None:
        internal.add_model_folder(args.add)
    if args.forget is not None:
        internal.forget_model_folder(args.forget)
    searched = internal.searched_folders()
    if args.json:
        print_json({"folders": [{"origin": origin, "path": str(path)} for origin, path in searched]})
    else:
        print(printable("\n".join(f"{origin:<14}{path}" for origin, path in searched)))


def _cache(args: argparse.Namespace) -> None:
    if args.cap is not None:
        internal.set_cache_cap(args.cap)
    if args.clear:
        internal.clear_cache()
    size, cap = internal.cache_size(), internal.cache_cap()
    if args.json:
        print_json({"size": size, "cap": cap})
    else:
        print(f"Packed weights take {format_size(size)} of at most {format_size(cap)}.")

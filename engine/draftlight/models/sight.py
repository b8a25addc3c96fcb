"""Gives a started model its way to see."""

from contextlib import nullcontext
from dataclasses import replace

from draftlight.checkpoint.base import Checkpoint
from draftlight.runners.llama_cpp.memory import NAME as LLAMA_CPP
from draftlight.runners.protocol import Runner, RunnerOptions
from draftlight.system.machine import usable_cores
from draftlight.vision.encoder import Encoder
from draftlight.vision.place import Place
from draftlight.vision.spans import Vision


def vision_for(model: Checkpoint, runner: Runner, options: RunnerOptions) -> Vision | None:
    if runner.name == LLAMA_CPP:
        return getattr(runner, "vision", None)
    if model.tower is None:
        return None
    plan, tower = options.memory, model.tower
    planned = plan is not None and plan.runner == runner.name and not plan.tower_on_cpu
    if options.drafting:  # SmolVLM's tiles would double the wait for the first token, and add 2 guesses in 100.
        tower = replace(tower, processor={**tower.processor, "do_image_splitting": False})
    place = Place("cpu", options.threads or usable_cores(), linear=getattr(runner, "linear", None))
    if planned and getattr(runner, "holds_tower", True):
        place = place._replace(
            device=str(getattr(runner, "device", "cpu")), watch=getattr(runner, "encoding", nullcontext)
        )
    return Encoder(model.name, tower, place)


def cannot_see(model: Checkpoint, runner: Runner) -> str:
    return f"{model.name} cannot see pictures: {getattr(runner, 'no_vision', '') or model.no_tower}."

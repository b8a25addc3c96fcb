import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from draftlight_app.window.state.moves import Stretches, auto_choices
from support.qt import until
from support.scripted import USED, Gate, make_round, make_trace
from support.window import labels


def rounds_at(*lengths, **fields):
    return [
        make_round(at, ["a"], settings=replace(USED, draft_max=length), **fields) for at, length in enumerate(lengths)
    ]


def test_a_drag_is_one_move_and_a_drag_there_and_back_is_none():
    stretches = Stretches(make_trace(rounds_at(2, 2, 3, 4, 5, 5, 5, 6, 5)))
    assert [(move.changed, move.since.tokens_before) for move in stretches.moves] == [("draft length 2 → 5", 4)]
    assert stretches.name == "draft length 2, threshold 0.30; then draft length 5, threshold 0.30"


@pytest.mark.parametrize("seed", range(5))
def test_stretches_add_up_to_the_reply_however_it_arrives(seed):
    chance, trace = random.Random(seed), make_trace([], finish=False)
    growing = Stretches(trace)
    for round_ in rounds_at(*chance.choices([1, 1, 1, 2], k=40)):
        trace.add(replace(round_, seconds=chance.random()))
        assert sum(each.seconds for each in growing.all) == pytest.approx(trace.figures.seconds)
    assert growing.all == Stretches(trace).all


async def test_the_speed_before_and_since_stands_beside_the_slider_that_moved(app):
    slow, fast = rounds_at(4, 4, seconds=0.1), rounds_at(2, 2, seconds=0.04)
    await app.start(slow, fast, settings={"draft_max": 4, "draft_p_min": 0.3})
    sliders = app.chat.sliders
    await app.ask()
    assert "before" not in labels(sliders)
    sliders.length.slider.setValue(2)
    assert "10.0 tokens/s before, nothing written since" in labels(sliders.length)
    await app.ask()
    assert "10.0 tokens/s before, 25.0 since" in labels(sliders.length)
    assert "before" not in labels(sliders.threshold)


async def test_the_track_keeps_autos_choice_after_the_slider_has_left_auto(app):
    await app.start()
    length = app.chat.sliders.length
    await app.ask()
    length.slider.setValue(9)
    await app.ask()
    assert (length.value.text(), length.scale.chosen) == ("9", USED.draft_max)


async def test_a_setting_without_a_slider_shows_while_it_is_unusual(app):
    await app.start()
    app.session.drafting.change({"lookup": False})
    assert "Also set: lookup off" in labels(app.chat.sliders)


async def test_with_drafting_off_no_estimate_shows(app):
    await app.start(rounds_at(0, 0, seconds=0.11), settings={"draft_max": 0})
    await app.ask()
    assert "×" not in labels(app.chat)
    assert "target, without guessing" in labels(app.row())


def test_autos_own_widths_are_no_moves():
    widths = [(1, True), (3, True), (2, True), (4, False)]
    trace = make_trace(
        [
            make_round(at, ["a"], settings=replace(USED, draft_width=width), auto_width=auto, auto_length=True)
            for at, (width, auto) in enumerate(widths)
        ]
    )
    assert ([move.changed for move in Stretches(trace).moves], auto_choices(trace).width) == (["width Auto → 4"], 2)


async def test_the_width_acts_on_a_running_reply_and_is_remembered(app):
    gate = Gate()
    await app.start([make_round(0, ["a"]), gate, make_round(1, ["b"])], checks_trees=True)
    app.send("Hello")
    await until(gate.reached.is_set)
    app.chat.sliders.breadth.slider.setValue(3)
    gate.open()
    await app.idle()
    assert [settings.draft_width for settings in app.engine.settings] == [None, 3]
    assert "Auto; then Auto, width 3" in labels(app.row())
    await app.close()
    await app.start(checks_trees=True)
    assert app.chat.sliders.breadth.value.text() == "3"
    app.session.drafting.change({"draft_width": None, "draft_max": 4, "draft_p_min": 0.3})
    assert {"Auto: chain", "Length and threshold are both fixed."} <= set(labels(app.chat.sliders.breadth).split("\n"))


async def test_a_runner_without_trees_says_so(app):
    await app.start()
    assert not app.chat.sliders.breadth.slider.isEnabled()
    assert "This runner checks only chains." in labels(app.chat.sliders.breadth)


async def test_the_tuning_and_the_moves_of_the_first_release_still_hold(app, home):
    """That release wrote both files: a tuning of length 4 and threshold 0.3, and the length's slider moved to 6."""
    shutil.copytree(Path(__file__).parent / "format_1", home / "config", dirs_exist_ok=True)
    await app.start(checks_trees=True)
    sliders = app.chat.sliders
    assert [each.value.text() for each in (sliders.length, sliders.breadth, sliders.threshold)] == [
        "6",
        "Auto: chain",
        "0.30",
    ]

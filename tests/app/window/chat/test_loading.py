import gc
import os
import sys
import weakref
from types import SimpleNamespace

import psutil
import pytest

import draftlight
from draftlight import BUILT_IN, Notice, Progress, internal
from draftlight.internal import TUNED_PRESET, save_preset
from draftlight_app.store import Preferences, Status
from draftlight_app.window import smooth_load
from draftlight_app.window.models import WayOut
from draftlight_app.window.state import loader
from support.drafters import save_pair
from support.qt import until
from support.scripted import Gate, Scripted, make_round
from support.window import click, labels


@pytest.fixture
def on_disk(monkeypatch):
    names = {"target", "draft"}
    monkeypatch.setattr(loader, "is_on_disk", names.__contains__)
    return names


async def test_the_first_start_offers_a_pair_and_keeps_a_message_until_one_is_chosen(app):
    await app.start(load={})
    assert app.chat.welcome.offer.isVisible()
    await app.ask("Too early")
    assert (app.said, app.input.text()) == ([], "Too early")
    assert "No model is loaded" in app.alerts
    app.chat.welcome.offer.chosen.emit("target", "draft")
    await app.loaded()
    assert app.alerts == "" and not app.chat.welcome.offer.isVisible()
    assert "Tuned CPU runner · scripted" in labels(app.window.status)


async def test_a_target_named_alone_gets_its_built_in_drafter_until_none_is_chosen(app, tmp_path):
    target = save_pair(tmp_path / "qwen", "MTP", kind="Q8_0").target
    for load in ({"model": target}, {}):
        await app.start(load=load)
        assert app.session.loader.info.draft == BUILT_IN
        assert "The built-in drafter guesses ahead" in labels(app.chat.welcome)
        if not load:
            app.session.loader.set_draft(None)
            await app.loaded()
        await app.close()
    await app.start(load={"model": target})
    assert app.session.loader.info.draft is None


async def test_a_message_sent_during_the_load_is_answered_after_it(app):
    gate = Gate()
    await app.start("Here", load_gate=gate, wait=False, sampling_defaults={"temperature": 0.2})
    await until(lambda: "Loading target · 50%" in labels(app.chat.loading))
    app.send("Early")
    gate.open()
    await app.idle()
    assert app.said == ["Early", "Here"]
    assert app.engine.settings[0].temperature == 0.2


async def test_a_recorded_reply_plays_while_a_download_runs(app):
    gate, engine = Gate(), Scripted()

    def load(progress, cancel, **arguments):
        progress(Progress("download", "Downloading target", 250_000_000, 1_000_000_000))
        gate.wait(cancel)
        return engine.load(**arguments)

    await app.start(engine=SimpleNamespace(load=load), wait=False)
    await until(lambda: "a recorded reply" in labels(app.chat.welcome))
    assert "250 of 1,000 MB" in labels(app.chat.loading)
    gate.open()
    await app.loaded()
    assert "a recorded reply" not in labels(app.chat.welcome)


async def test_a_load_can_be_stopped_and_tried_again(app):
    gate = Gate()
    await app.start("Here", load_gate=gate, wait=False)
    app.send("Early")
    click(app.chat.loading, "Stop")
    await app.idle()
    assert app.session.loader.info is None and app.said == ["Early"]
    gate.open()
    click(app.chat.banners, "Try again")
    await app.loaded()
    click(app.row(), "Reply to this")
    await app.idle()
    assert app.said == ["Early", "Here"]


async def test_a_refused_download_offers_the_next_pair_in_its_banner(app, monkeypatch):
    await app.start(load={})
    first, set_draft = internal.recommended_pair(), app.engine.set_draft
    repo = first.target.name.partition(":")[0]

    def refuse(_draft):
        monkeypatch.setattr(app.engine, "set_draft", set_draft)
        raise internal.RefusedError("It is gated.", repo, token_helps=True)

    monkeypatch.setattr(app.engine, "set_draft", refuse)
    app.chat.welcome.offer.chosen.emit(first.target.name, None)
    await until(lambda: (found := app.chat.banners.findChild(WayOut)) and found.other.isVisible())
    way_out = app.chat.banners.findChild(WayOut)
    assert app.alerts.startswith("It is gated.") and way_out.token.isVisible()
    way_out.other.click()
    await app.loaded()
    assert (app.alerts, app.session.loader.info.model) == ("", internal.next_pair({repo}).target.name)


async def test_a_failed_model_or_draft_says_why(app):
    await app.start(load={"model": "missing"})
    assert "There is no model named missing" in app.alerts
    app.window.models.picker.model_chosen.emit("target", "missing")
    await app.loaded()
    assert app.alerts == "Drafting is off: there is no model named missing."
    app.window.models.picker.draft_chosen.emit("draft")
    await app.loaded()
    assert (app.alerts, app.session.loader.info.draft, len(app.engine.loads)) == ("", "draft", 2)


async def test_notices_of_the_load_are_shown_and_stay_in_the_status_bar(app):
    await app.start(notices=(Notice("gpu", "A GPU goes unused."), Notice("template", "ChatML is used.")))
    assert app.alerts == "A GPU goes unused.\nChatML is used."
    assert "A GPU goes unused." in app.window.status.runner.toolTip()


async def test_changing_the_model_ends_a_reply_and_only_the_last_choice_counts(app):
    await app.start([make_round(0, ["Half"]), Gate(), make_round(1, [" never"])], "Next")
    app.send("Hello")
    await until(lambda: app.shows("Half"))
    for model in ("missing", "second"):
        app.window.models.picker.model_chosen.emit(model, None)
    await app.idle()
    await app.ask()
    stopped, last = app.conversation.messages[1::2]
    assert (stopped.content, stopped.status, last.model, app.alerts) == ("Half", Status.STOPPED, "second", "")


async def test_an_unloaded_model_is_freed_although_the_load_froze_it(app, monkeypatch):
    engines = weakref.WeakSet()

    def load(**arguments):
        engine = Scripted().load(**arguments)
        engine.cycle = engine
        engines.add(engine)
        return engine

    monkeypatch.setattr(draftlight, "load", load)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    try:
        await app.start(engine=smooth_load)
        app.do("Reload")
        await app.loaded()
        assert len(engines) == 1
        app.do("Unload")
        await until(lambda: not engines)
        assert "No model is loaded" in labels(app.window.status)
    finally:
        gc.unfreeze()


async def test_closing_during_a_load_is_no_crash_and_the_last_pair_comes_back(app, on_disk):
    await app.start()
    await app.close()
    gate = Gate()
    await app.start(load={}, load_gate=gate, wait=False)
    await until(gate.reached.is_set)
    await app.close()
    assert Preferences().get("window.loading") == {}
    await app.start(load={})
    assert (app.session.loader.info.model, app.session.loader.info.draft) == ("target", "draft")


async def test_a_remembered_model_that_is_gone_is_not_downloaded_unasked(app, on_disk):
    Preferences().set("window.pair", {"model": "owner/gone", "draft": "draft"})
    await app.start(load={})
    assert app.engine.loads == []
    assert "no longer has gone" in app.alerts


@pytest.mark.parametrize("running", [False, True])
async def test_a_crashed_load_is_not_retried_but_another_instances_load_is_no_crash(app, on_disk, running):
    process = os.getppid() if running else max(psutil.pids()) + 1000
    Preferences().update({"window.pair": {"model": "target"}, "window.loading": {"model": "big", "process": process}})
    await app.start(load={})
    assert len(app.engine.loads) == running
    assert ("ended while it was loading big" in app.alerts) != running


async def test_tuning_sets_the_sliders_until_the_user_moves_them_and_flags_win(app):
    async def restart(**settings):
        await app.close()
        await app.start(settings=settings)
        return app.chat.sliders.length.value.text(), app.chat.sliders.threshold.value.text()

    save_preset("target", "draft", TUNED_PRESET, {"draft_max": 6, "draft_p_min": 0.4})
    assert await restart() == ("6", "0.40")
    app.chat.sliders.length.slider.setValue(9)
    assert await restart(draft_p_min=0.9) == ("9", "0.90")
    save_preset("target", "draft", TUNED_PRESET, {"draft_max": 3, "draft_p_min": 0.5})
    assert await restart() == ("3", "0.50")


async def test_a_new_mmproj_file_loads_the_model_again_but_stops_no_reply(app):
    gate = Gate()
    await app.start([make_round(0, ["Half"]), gate, make_round(1, [" done"])])
    app.do("Manage Models")
    app.send("A")
    await until(lambda: app.shows("Half"))
    app.window.models.manager.reload_requested.emit()
    assert "once it is loaded again" in app.alerts and not app.session.loader.loading
    gate.open()
    await app.idle()
    assert app.said == ["A", "Half done"]
    app.window.models.manager.reload_requested.emit()
    assert app.session.loader.loading and app.alerts == ""
    await app.loaded()

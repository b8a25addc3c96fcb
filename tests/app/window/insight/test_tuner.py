import asyncio
import threading
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt

import draftlight
from draftlight import CancelledError, Progress
from draftlight.measure import Cell, Tuning, presets, save_map, saved_map
from draftlight_app.window.insight.tuner import page as tuner_page
from support.qt import until
from support.tables import rows


def cell(length, threshold, predicted, measured=None, draft="draft", lookup=True, **more):
    speeds = {"predicted": predicted, "measured": measured}
    return Cell(draft=draft, lookup=lookup, draft_max=length, draft_p_min=threshold, **speeds, **more)


CELLS = (
    *(cell(2, 0.0, 14), cell(2, 0.3, 15), cell(4, 0.0, 8)),
    cell(4, 0.3, 19, 20, runs=(1.9, 2.1), standing="faster"),
    *(cell(4, 0.0, 12, draft="other"), cell(4, 0.3, 20, lookup=False)),
    cell(8, 0.3, 11, 9, lookup=False),
)
AUTO, PLAIN = cell(None, None, None, 19), cell(0, 0, 10, 10)
CHAIN = {"draft_width": None}
TUNING = Tuning(model="target", cells=CELLS, best=CELLS[3], auto=AUTO, plain=PLAIN)


@pytest.fixture
def page(bench):
    bench.load()
    return bench.open("tuner")


@pytest.fixture
def searches(monkeypatch):
    asked = []

    def tune(engine, prompts, settings, *, drafts, **_options):
        asked.append((prompts, drafts))
        return TUNING

    monkeypatch.setattr(tuner_page, "tune", tune)
    return asked


def search(bench, page, button=None):
    async def run():
        (button or page.job.button).click()
        await until(lambda: not page.job.busy, 90)
        await asyncio.sleep(0.02)

    bench.loop.run_until_complete(run())
    bench.panel.grab()


def test_the_heat_map_tells_measured_cells_from_predicted_ones(bench, page, searches):
    search(bench, page)
    assert searches == [([], ())]
    assert {(note.x, note.y): (note.text, note.bold) for note in page.results.map.notes} == {
        (0, 0): ("1.4", False),
        (0, 1): ("1.5", False),
        (1, 0): ("0.8", False),
        (1, 1): ("2.0", True),
    }
    for outline in (page.results.map.measured, page.results.map.applied):
        assert (outline.xData[:4].mean(), outline.yData[:4].mean(), len(outline.xData)) == pytest.approx((1, 1, 6))
    assert page.results.map.describe(1, 1).startswith(
        "Draft length 4, threshold 0.30: 2.00× measured (1.90–2.10 in 2 runs), faster than Auto. It is in use."
    )
    assert page.results.best.text().startswith("Best: draft length 4, threshold 0.30, with draft + lookup: 2.00×")
    assert "Auto: 1.90× measured" in page.results.best.text()
    assert (page.results.map.current, page.results.busy.isVisible()) == (CELLS[3], False)
    assert presets("target", "draft") == {"Tuned": CELLS[3].settings}


def test_a_click_or_enter_applies_a_cell(bench, page, searches, qtbot):
    search(bench, page)
    qtbot.mouseClick(page.results.map, Qt.MouseButton.LeftButton, pos=page.results.map.to_pixels(0, 1).toPoint())
    for key in (Qt.Key.Key_Left, Qt.Key.Key_Down, Qt.Key.Key_Return):
        qtbot.keyClick(page.results.map, key)
    page.results.use_best.click()
    assert bench.heard["settings_chosen"] == [CELLS[at].settings | CHAIN for at in (1, 0, 3)]
    assert bench.heard["draft_chosen"] == []


def test_drafts_are_compared_and_a_cell_of_another_loads_that_draft_first(bench, page, searches, qtbot):
    async def choose():
        page.drafts.find_drafts = lambda model: ["draft", "other"]
        page.drafts.click()
        await until(page.drafts.choices.isVisible)
        page.drafts.choices.actions()[1].trigger()
        page.drafts.choices.close()

    bench.loop.run_until_complete(choose())
    search(bench, page)
    assert searches == [([], ("other",))]
    assert rows(page.results.drafters) == [
        ["draft + lookup", "2.00× measured"],
        ["draft", "2.00× predicted"],
        ["other + lookup", "1.20× predicted"],
    ]
    page.results.drafters.selectRow(2)
    assert "A click changes draft model draft → other, threshold 0.30 → 0.00." in page.results.caption.text()
    qtbot.keyClick(page.results.map, Qt.Key.Key_Return)
    assert (bench.heard["draft_chosen"], bench.heard["settings_chosen"]) == (["other"], [])
    bench.load(draft="other")
    qtbot.waitUntil(lambda: bench.heard["settings_chosen"] == [CELLS[4].settings | CHAIN])


def test_results_go_when_the_target_changes(bench, page, searches):
    search(bench, page)
    bench.load("larger")
    assert (page.results.tuning, page.results.isVisible(), page.presets.names.count()) == (None, False, 0)


def test_a_click_says_all_that_it_changed(bench, page, searches, qtbot):
    bench.settings = replace(bench.settings, draft_max=None, draft_min=2)
    search(bench, page)
    page.show_settings(bench.settings)
    page.results.drafters.selectRow(1)
    qtbot.keyClick(page.results.map, Qt.Key.Key_Return)
    assert page.results.caption.text().endswith(
        "Applied: draft length Auto → 4, lookup on → off, shortest draft 2 → 0."
    )


def test_a_saved_map_opens_on_autos_drafter_and_says_that_the_machine_was_busy(bench):
    save_map(replace(TUNING, best=AUTO, busy=True))
    bench.load()
    results = bench.open("tuner").results
    assert (results.map.current, results.busy.isVisible()) == (CELLS[3], True)


def test_this_chat_gives_each_of_its_questions_the_latest_first(bench, page, searches):
    page.source.setCurrentText("This chat")
    bench.messages += [{"role": "assistant", "content": "Out."}, {"role": "user", "content": "Why?"}]
    search(bench, page)
    assert searches == [([bench.messages, bench.messages[:2]], ())]
    bench.messages = []
    search(bench, page)
    assert "no question yet" in page.job.status.text()


def test_the_search_shows_progress_and_can_be_stopped(bench, page, monkeypatch):
    def tune(*_arguments, progress, cancel: threading.Event, **_options):
        progress(Progress("measure", "Recording", 30, 150))
        cancel.wait(20)
        raise CancelledError("Stopped.")

    async def stop():
        page.job.button.click()
        await until(lambda: page.job.status.text() == "Recording")
        assert (page.job.bar.value(), page.job.bar.maximum()) == (30, 150)
        bench.panel.stop()
        await until(lambda: not page.job.busy, 10)

    monkeypatch.setattr(tuner_page, "tune", tune)
    bench.loop.run_until_complete(stop())
    assert (page.job.status.text(), presets("target", "draft")) == ("Cancelled.", {})


def test_presets_are_saved_applied_and_deleted_for_each_pair(bench, page):
    bar = page.presets
    bench.settings = replace(bench.settings, draft_p_min=None, draft_min=2, draft_width=3)
    bar.names.setEditText(" <b>Code ")
    bar.save.click()
    saved = {"draft_max": 4, "draft_min": 2, "draft_p_min": None, "lookup": True, "leniency": 0.0, "draft_width": 3}
    assert presets("target", "draft") == {"<b>Code": saved}
    bench.load(draft="other")
    assert bar.names.count() == 0
    bench.load()
    bar.names.setCurrentIndex(0)
    bar.names.textActivated.emit(bar.names.currentText())
    assert bench.heard["settings_chosen"] == [saved]
    bar.delete.click()
    assert presets("target", "draft") == {}


def test_damaged_presets_are_reported_and_the_search_still_shows(bench, page, searches, home):
    (home / "config").mkdir(exist_ok=True)
    (home / "config" / "tuning.json").write_text("{")
    search(bench, page)
    assert "damaged" in page.job.status.text()
    assert len(page.results.map.cells) == 4


def test_a_search_with_real_models_fills_the_map(bench, tiny_target, tiny_draft):
    bench.engine = draftlight
    bench.settings = replace(bench.settings, max_tokens=8)
    bench.load(tiny_target, tiny_draft, runner="transformers")
    page = bench.open("tuner")
    page.source.setCurrentText("This chat")
    search(bench, page)
    assert page.results.drafters.rowCount() == 3
    assert any(each.measured for each in page.results.tuning.cells)
    assert len(page.results.map.notes) == len(page.results.map.cells) >= 13
    map_ = page.results.map
    map_.spot = spot = next(spot for spot, each in map_.cells.items() if not each.measured)
    search(bench, page, page.results.measure)
    assert (map_.spot, len(map_.current.runs)) == (spot, 3)
    assert saved_map(tiny_target) == page.results.tuning

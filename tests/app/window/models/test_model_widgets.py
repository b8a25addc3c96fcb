import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QMessageBox

from draftlight import BUILT_IN, internal, models
from draftlight.checkpoint.vocabulary_fit import vocabulary_digest
from draftlight.measure import save_map, tune
from draftlight.models import advice
from draftlight.models.library import recommended
from draftlight.models.source import open_checkpoint
from draftlight.system import machine
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.models import Library, ModelManager, Offer, PairPicker
from support.drafters import save_pair
from support.hub import hub, set_memory  # noqa: F401
from support.timed import Timed
from support.tiny_gguf import save_gguf
from support.tiny_mmproj import save_seeing_gguf


@pytest.fixture
def server(request):
    return request.getfixturevalue("hub")


@pytest.fixture
def library(qapp, server):
    theme().apply()
    library = Library()
    yield library
    library.close()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    save_gguf(folder / "big & bold.gguf", num_hidden_layers=8)
    save_gguf(folder / "small.gguf")
    save_gguf(folder / "mmproj.gguf", edit=lambda writer: writer.add_type("mmproj"))
    return folder


@pytest.fixture
def pair(files, server):
    internal.add_model_folder(files)
    return str(files / "big & bold.gguf"), str(files / "small.gguf")


@pytest.fixture
def show(qtbot, qapp, library):
    def show(kind):
        qtbot.addWidget(widget := kind(library))
        widget.show()
        library.refresh()
        qtbot.waitUntil(lambda: library.stock is not None)
        qapp.processEvents()  # Qt shows a new child of a visible widget by a queued call.
        return widget

    return show


def texts(widget):
    return [child.text() for child in widget.findChildren(QLabel) if child.isVisibleTo(widget)]


def entries(picker):
    picker.choices.aboutToShow.emit()
    return {action.text().partition("\t")[0].replace("&&", "&"): action for action in picker.choices.actions()}


def emitted(qtbot, signal, action):
    with qtbot.waitSignal(signal) as waiter:
        action()
    return tuple(waiter.args)


def test_the_first_start_offers_the_pair_that_suits_with_its_size(qtbot, show, server):
    offer, best = show(Offer), internal.recommended_pair()
    start, tried = offer.buttons
    assert (start.text(), tried.text()) == ("Download 5.1 GB and start", "Download 3.7 GB and start")
    assert any("of disk is free" in text for text in texts(offer))
    assert internal.needs(best.target, best.draft).speed_summary in texts(offer)
    assert emitted(qtbot, offer.chosen, start.click) == (best.target.name, best.draft.name)
    assert server.requests == []


def test_models_on_the_disk_are_offered_first(qtbot, pair, show):
    offer = show(Offer)
    assert [start.text() for start in offer.buttons] == ["Start", "Start", "Download 5.1 GB and start"]
    assert emitted(qtbot, offer.chosen, offer.buttons[0].click) == pair


def test_a_download_that_the_disk_cannot_hold_is_not_offered(show, monkeypatch):
    monkeypatch.setattr(machine, "free_disk", lambda _: 10**9)
    assert not show(Offer).buttons[0].isEnabled()


def test_a_refused_pair_leads_to_the_next_with_one_click(qtbot, show):
    manager, refused = show(ModelManager), internal.recommended_pair().target.name.partition(":")[0]
    qtbot.waitUntil(manager.details.download.isEnabled)
    manager.details.download.click()
    qtbot.waitUntil(manager.way_out.other.isVisible)
    assert refused in manager.problem.text() and not manager.way_out.token.isVisible()
    assert manager.way_out.other.text() == "Get Qwen3.5 4B instead (2.8 GB)"
    chosen = emitted(qtbot, manager.model_chosen, manager.way_out.other.click)
    assert chosen == ("unsloth/Qwen3.5-4B-MTP-GGUF:Q4_K_M", BUILT_IN)


def test_a_gated_model_asks_for_a_token_and_goes_on_with_it(qtbot, show, server, tiny_target):
    manager, server.refusal = show(ModelManager), (401, "GatedRepo")
    manager.finder.look_up(server.add("owner/gated", tiny_target))
    qtbot.waitUntil(manager.way_out.token.isVisible)
    manager.way_out.use_token.click()
    assert "no token" in manager.way_out.problem.text() and not manager.way_out.other.isVisible()
    manager.way_out.token.setText(" secret ")
    manager.way_out.use_token.click()
    qtbot.waitUntil(lambda: manager.details.target.name == "owner/gated")
    assert not manager.problem.isVisible()


def test_the_disk_is_never_searched_on_the_windows_thread(qtbot, pair, show, monkeypatch):
    threads = set()
    for name in ("local_models", "drafts_for", "needs", "cache_size"):
        real = getattr(internal, name)
        monkeypatch.setattr(
            internal, name, lambda *a, real=real, **k: threads.add(threading.current_thread()) or real(*a, **k)
        )
    manager = show(ModelManager)
    qtbot.waitUntil(lambda: manager.details.needs is not None)
    assert threads
    assert threading.main_thread() not in threads


def test_picking_a_target_brings_its_draft(qtbot, pair, show):
    picker = show(PairPicker)
    targets = entries(picker.target_button)
    assert "mmproj" not in targets
    assert not targets["Unload"].isEnabled()
    assert emitted(qtbot, picker.model_chosen, targets["big & bold"].trigger) == pair
    picker.set_pair(*pair)
    qtbot.waitUntil(lambda: picker.options is not None)
    drafts = entries(picker.draft_button)
    assert drafts["small"].isChecked()
    assert not drafts["mmproj"].isEnabled()
    assert "image reader" in drafts["mmproj"].toolTip()
    assert emitted(qtbot, picker.draft_chosen, drafts["None"].trigger) == (None,)
    assert emitted(qtbot, picker.unload_requested, entries(picker.target_button)["Unload"].trigger) == ()


def test_the_pickers_show_what_the_tuner_measured_for_each_draft(qtbot, pair, show, home):
    picker, manager, engine = show(PairPicker), show(ModelManager), Timed()
    for widget in (picker, manager):
        widget.set_pair(*pair)
    tuning = tune(engine, clock=lambda: engine.now)
    alone, text = replace(tuning.auto, draft=None, measured=11.0), json.dumps(pair[1])
    save_map(replace(tuning, model=pair[0], auto=replace(tuning.auto, measured=17.0), other_autos=(alone,)))
    path = home / "config" / "tuning_maps.json"
    path.write_text(path.read_text().replace('"good"', text))
    picker.draft_button.click()
    qtbot.waitUntil(lambda: bool(picker.options and picker.measured))
    drafts = entries(picker.draft_button)
    assert [drafts[name].text() for name in ("small", "None")] == ["small\tmeasured 1.7×", "None\tmeasured 1.1×"]
    manager.details.show_model(manager.details.target)
    qtbot.waitUntil(lambda: {"measured 1.7×", "measured 1.1×"} <= {row.chip for row in manager.details.drafts.rows})
    path.write_text("{")
    picker.draft_button.click()
    qtbot.waitUntil(lambda: "The measured speeds cannot be read" in entries(picker.draft_button))
    picker.draft_button.choices.close()


def test_a_pair_that_does_not_fit_is_explained_before_it_is_loaded(qtbot, pair, show, monkeypatch):
    set_memory(monkeypatch, 10**8)
    picker, manager = show(PairPicker), show(ModelManager)
    with qtbot.assertNotEmitted(picker.model_chosen):
        emitted(qtbot, picker.manage_requested, entries(picker.target_button)["small"].trigger)
        qtbot.waitUntil(lambda: manager.details.target.name == pair[1] and manager.details.needs is not None)
    assert manager.details.memory.text().startswith("Memory is short. Needs")


def test_a_draft_is_swapped_only_if_it_fits(qtbot, pair, show, monkeypatch):
    picker, manager = show(PairPicker), show(ModelManager)
    for widget in (picker, manager):
        widget.set_pair(pair[0], None)
    qtbot.waitUntil(lambda: picker.options is not None)
    assert emitted(qtbot, picker.draft_chosen, entries(picker.draft_button)["small"].trigger) == (pair[1],)
    set_memory(monkeypatch, 10**8)
    emitted(qtbot, picker.manage_requested, entries(picker.draft_button)["small"].trigger)
    qtbot.waitUntil(lambda: manager.details.memory.text().startswith("Memory is short"))
    assert manager.details.draft.name == pair[1]


def test_the_manager_labels_models_and_loads_what_is_selected(qtbot, pair, show):
    manager = show(ModelManager)
    details, rows = manager.details, {row.title: row for row in manager.list.rows}
    assert rows["mmproj"].chip == "unsupported"
    speed = internal.needs(models.look_up(pair[1])).speed
    qtbot.waitUntil(lambda: {row.title: row.chip for row in manager.list.rows}["small"] == speed != "")
    manager.set_contexts({pair[0]: 100})
    qtbot.waitUntil(lambda: details.needs is not None and details.needs.memory.context == 100)
    assert len(details.needs.memory.caches) == 2
    assert emitted(qtbot, manager.model_chosen, details.load.click) == pair
    manager.set_pair(*pair)
    manager.show()
    qtbot.waitUntil(lambda: details.needs is not None)
    assert not details.load.isEnabled()
    details.drafts.setCurrentRow([row.title for row in details.drafts.rows].index("No draft model"))
    assert emitted(qtbot, manager.draft_chosen, details.load.click) == (None,)
    assert emitted(qtbot, manager.unload_requested, manager.unload.click) == ()


def test_every_row_of_the_manager_can_be_shown(qtbot, pair, show):
    manager = show(ModelManager)
    for index, row in enumerate(manager.list.rows):
        if row.key is not None:
            manager.list.setCurrentRow(index)
            usable = row.chip != "unsupported"
            qtbot.waitUntil(lambda usable=usable: (manager.details.needs is not None) == usable)
            assert manager.details.load.isVisible() == usable
            assert not manager.grab().isNull()


def test_any_hub_id_is_downloaded_stopped_resumed_and_removed(qtbot, library, show, server, tiny_target):
    name, manager = server.add("owner/tiny", tiny_target), show(ModelManager)
    details, server.fault = manager.details, "stall"
    qtbot.keyClicks(manager.finder.entry, name)
    qtbot.keyClick(manager.finder.entry, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: details.target.name == name and details.download.isEnabled())
    details.download.click()
    qtbot.waitUntil(lambda: library.progress.done > library.progress.total / 3)
    manager.stop.click()
    qtbot.waitUntil(lambda: details.download.text().startswith("Resume") and details.download.isEnabled())
    assert details.remove.isVisible()
    server.fault = None
    details.download.click()
    qtbot.waitUntil(lambda: details.target.ready and details.remove.isEnabled())
    assert manager.problem.text() == ""
    details.remove.click()
    next(button for button in manager.findChild(QMessageBox).buttons() if button.text() == "Delete").click()
    qtbot.waitUntil(lambda: library.stock.local == [])


def test_one_click_fetches_a_matching_draft(qtbot, show, server, files, tmp_path, monkeypatch):
    family = recommended.stored_catalogue()["vocabularies"]["Qwen"]
    (draft,), target = family["drafts"], shutil.copy(files / "big & bold.gguf", tmp_path)
    monkeypatch.setitem(family, "digest", vocabulary_digest(open_checkpoint(target)))
    monkeypatch.setattr(advice, "_LARGEST_DRAFT", 1e9)
    server.add(draft.partition(":")[0], {"Qwen3-0.6B-Q8_0.gguf": files / "small.gguf"})
    manager = show(ModelManager)
    manager.finder.look_up(target)
    qtbot.waitUntil(manager.details.get_draft.isVisible)
    manager.details.get_draft.click()
    qtbot.waitUntil(lambda: manager.details.draft.ready and manager.details.load.isEnabled())
    assert emitted(qtbot, manager.model_chosen, manager.details.load.click) == (target, draft)


def test_a_trained_drafter_is_found_on_request_fetched_and_never_a_target(qtbot, library, show, server, tmp_path):
    saved = save_pair(tmp_path / "saved", "assistant", kind="Q8_0")
    repo = server.add("owner/g", {"g-Q8_0.gguf": saved.target, "mtp-g.gguf": saved.draft})
    target, draft = f"{repo}:Q8_0", f"{repo}:mtp-g.gguf"
    internal.fetch(target)
    server.requests.clear()
    picker, manager = show(PairPicker), show(ModelManager)
    for widget in (picker, manager):
        widget.set_pair(target, None)
    qtbot.waitUntil(lambda: picker.options is not None and manager.details.needs is not None)
    assert server.requests == []
    entries(picker.draft_button)["Find drafters on the hub…"].trigger()
    qtbot.waitUntil(lambda: "mtp-g" in entries(picker.draft_button))
    assert manager.details.answer.text() == "The hub has 1 trained drafter for it."
    assert emitted(qtbot, picker.draft_chosen, entries(picker.draft_button)["mtp-g"].trigger) == (draft,)
    qtbot.waitUntil(manager.details.get_draft.isVisible)
    manager.details.get_draft.click()
    qtbot.waitUntil(lambda: manager.details.draft.at_hand and len(manager.details.needs.memory.weights) == 2)
    assert "mtp-g" not in entries(picker.target_button)
    manager.list.setCurrentRow([row.key for row in manager.list.rows].index(draft))
    assert manager.details.remove.isVisible() and not manager.details.load.isVisible()


def test_a_gated_or_wrong_name_is_explained_as_plain_text(qtbot, show, server, tiny_target):
    manager, server.refusal = show(ModelManager), (401, "GatedRepo")
    for name, words in [(server.add("owner/tiny", tiny_target), "licence"), ("<b>x</b>", "no file or folder <b>x</b>")]:
        manager.finder.look_up(name)
        qtbot.waitUntil(lambda words=words: words in manager.problem.text())
    assert all(child.textFormat() == Qt.TextFormat.PlainText for child in manager.findChildren(QLabel))


def test_closing_stops_a_download(qtbot, library, server, tiny_target):
    server.fault = "stall"
    library.download([server.add("owner/tiny", tiny_target)])
    qtbot.waitUntil(server.halfway.is_set)
    library.close()
    assert [thread for thread in threading.enumerate() if thread.name.startswith("draftlight")] == []


def test_threads_cache_and_folders_can_be_set(qtbot, library, show, files):
    (packed := internal.folder("cache") / "packed").mkdir(parents=True)
    (packed / "a.pack").write_bytes(bytes(5000))
    manager = show(ModelManager)
    page = manager.storage
    qtbot.waitUntil(lambda: page.used.text() == "5 kB in use")
    page.threads.setValue(1)
    assert emitted(qtbot, manager.threads_chosen, page.threads.editingFinished.emit) == (1,)
    page.cap.setValue(2.5)
    page.cap.editingFinished.emit()
    page.clear.click()
    page.add_folder(str(files))
    qtbot.waitUntil(
        lambda: page.used.text() == "Empty" and len(library.stock.local) == 3 and len(page.folders.rows) == 2
    )
    qtbot.waitUntil(lambda: internal.cache_cap() == 2_500_000_000)
    page.folders.setCurrentRow(1)
    page.forget.click()
    qtbot.waitUntil(lambda: library.stock.local == [])
    assert len(list(Path(files).iterdir())) == 3


def test_the_hub_is_searched_on_enter_and_a_match_offers_its_files(qtbot, show, server, files, tiny_target):
    server.add("owner/Tiny-GGUF", {f"tiny-{tag}.gguf": files / "small.gguf" for tag in ("Q8_0", "Q4_K_M")})
    server.add("owner/tiny", tiny_target)
    server.cards = {"owner/Tiny-GGUF": {"downloads": 1200}}
    manager = show(ModelManager)
    finder, details = manager.finder, manager.details
    assert manager.focusWidget() is finder.entry
    qtbot.keyClicks(finder.entry, "tiny")
    assert server.requests == []
    qtbot.keyClick(finder.entry, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: details.isVisible() and details.target.name == "owner/Tiny-GGUF:Q4_K_M")
    assert [row.detail for row in manager.list.rows[1:3]] == [
        "owner · GGUF · 1,200 downloads",
        "owner · safetensors · 0 downloads",
    ]
    qtbot.keyClick(finder.files, Qt.Key.Key_Down)
    qtbot.waitUntil(lambda: details.target.name == "owner/Tiny-GGUF:Q8_0" and details.download.isEnabled())
    assert "8 bits" not in details.reason.text()
    details.download.click()
    qtbot.waitUntil(lambda: details.target.ready)
    manager.list.setCurrentRow(2)
    qtbot.waitUntil(lambda: details.target is not None and details.target.name == "owner/tiny")
    assert "float weights run at 8 bits" in details.reason.text() and not finder.files.isVisible()
    finder.entry.setText("nothing like it")
    qtbot.keyClick(finder.entry, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: "no language model named like “nothing like it”" in finder.status.text())


def test_a_wait_for_a_busy_hub_is_shown_until_the_answer_comes(qtbot, show, server, tiny_target):
    server.busy = [(429, {"Retry-After": 200})]
    manager = show(ModelManager)
    manager.finder.look_up(name := server.add("owner/tiny", tiny_target))
    qtbot.waitUntil(lambda: manager.finder.status.text() == "The hub is busy (429). Trying again in 3 minutes")
    manager.finder.look_up(name)
    qtbot.waitUntil(lambda: manager.details.target.name == name and not manager.finder.status.isVisible())


def test_a_model_opened_by_path_is_listed_until_it_is_forgotten(qtbot, library, show, files):
    library.opened = [str(files / "small.gguf"), str(files / "gone.gguf")]
    picker, manager = show(PairPicker), show(ModelManager)
    assert [name for name in entries(picker.target_button) if name in ("small", "gone")] == ["small"]
    manager.details.remove.click()
    qtbot.waitUntil(lambda: "small" not in entries(picker.target_button))
    assert (files / "small.gguf").exists()


def test_a_recommended_pair_has_one_memory_figure(qtbot, show):
    manager = show(ModelManager)
    manager.set_contexts({manager.details.target.name: 8192})
    qtbot.waitUntil(lambda: manager.details.needs is not None and manager.details.needs.memory.context == 8192)
    figure = internal.format_size(manager.details.needs.memory.needed)
    qtbot.waitUntil(lambda: f"{figure} of memory" in manager.list.rows[manager.list.currentRow()].detail)


def test_the_manager_fetches_an_mmproj_file_and_has_the_model_loaded_again(qtbot, show, server, tmp_path):
    path, _ = save_seeing_gguf(tmp_path, "qwen3.5")
    server.add("owner/tiny", {"tiny-Q8_0.gguf": path, "mmproj-F16.gguf": tmp_path / "mmproj-tiny.gguf"})
    internal.fetch(name := "owner/tiny:Q8_0")
    manager, size = show(ModelManager), internal.format_size(len(server.repos["owner/tiny"]["mmproj-F16.gguf"]))
    manager.set_pair(name, None)
    assert manager.details.sight.text() == f"It can see pictures once it has its mmproj file ({size})."
    assert server.ranges("mmproj-F16.gguf") == []
    with qtbot.waitSignal(manager.reload_requested):
        manager.details.get_mmproj.click()
    qtbot.waitUntil(lambda: manager.details.sight.text() == f"It sees pictures, with its mmproj file of {size}.")
    assert not manager.details.get_mmproj.isVisible()
    assert [row.detail[:4] for row in manager.list.rows if row.key and "owner" in row.key] == ["sees"]

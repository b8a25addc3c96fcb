import json
from dataclasses import replace

import pytest

from draftlight import DraftlightError, Settings
from draftlight.measure import save_map, saved_map, tune
from support.timed import Timed


@pytest.fixture
def tuning():
    engine = Timed()
    return tune(engine, ["A private question"], Settings(temperature=0.2, stop=["x"]), clock=lambda: engine.now)


def test_a_map_comes_back_whole_from_a_file_that_holds_no_prompt(tuning, home):
    save_map(tuning)
    assert (saved_map("target"), saved_map("another")) == (tuning, None)
    assert "private" not in (home / "config" / "tuning_maps.json").read_text()
    assert not (home / "config" / "tuning.json").exists()


def test_the_target_that_was_tuned_longest_ago_makes_way(tuning):
    for number in (*range(20), 0, 20):
        save_map(replace(tuning, model=f"model-{number}", cells=(tuning.best,)))
    assert [saved_map(f"model-{number}") is not None for number in (0, 1, 2, 20)] == [True, False, True, True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda found: found.update(cells=[]),
        lambda found: found["plain"].update(measured=0, predicted=None),
        lambda found: found["cells"][0].update(draft_max=99),
        lambda found: found["best"].update(draft="unknown"),
    ],
)
def test_a_damaged_map_is_reported_and_left_as_it_is(tuning, home, damage):
    save_map(tuning)
    path = home / "config" / "tuning_maps.json"
    document = json.loads(path.read_text())
    damage(document["maps"]["target"])
    path.write_text(text := json.dumps(document))
    for use in (lambda: saved_map("target"), lambda: save_map(tuning)):
        with pytest.raises(DraftlightError, match=r"tuning_maps\.json is damaged"):
            use()
    assert path.read_text() == text

import math

import pytest

from draftlight import DraftlightError, Settings


@pytest.mark.parametrize(
    "values",
    [
        {"draft_max": 33},
        {"draft_max": -1},
        {"draft_max": 2.5},
        {"draft_max": True},
        {"draft_min": 5, "draft_max": 4},
        {"draft_p_min": 1.1},
        {"temperature": math.nan},
        {"temperature": None},
        {"top_p": "1"},
        {"max_tokens": 0},
        {"seed": -1},
        {"repetition_penalty": 0},
        {"draft_width": 0},
        {"draft_width": 9},
        {"presence_penalty": 2.5},
        {"frequency_penalty": None},
        {"logit_bias": {"5": 1}},
        {"logit_bias": {5: 101}},
        {"logit_bias": "5:1"},
        {"lookup": "no"},
        {"stop": [""]},
        {"stop": ["x" * 1001]},
    ],
)
def test_a_setting_out_of_range_is_refused_by_name(values):
    with pytest.raises(DraftlightError, match=f"^{next(iter(values))} "):
        Settings(**values)


def test_one_stop_string_is_not_taken_for_its_characters():
    assert Settings(stop="END").stop == Settings(stop=["END"]).stop == ("END",)

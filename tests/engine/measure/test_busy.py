from types import SimpleNamespace

import pytest

from draftlight.measure import LoadMeter, busy


@pytest.mark.parametrize(
    ("seconds", "used", "own", "stolen", "expected"),
    [(10, 20, 19, 0, False), (10, 20, 12, 0, True), (10, 14, 14, 6, True), (0.1, 0.2, 0, 0, False)],
)
def test_only_the_time_of_other_programs_makes_two_cores_busy(monkeypatch, seconds, used, own, stolen, expected):
    def set_counts(seconds, used, own, stolen):
        cores = [SimpleNamespace(user=used / 2, system=0, steal=stolen / 2)] * 2
        monkeypatch.setattr(busy, "psutil", SimpleNamespace(Process=object, cpu_times=lambda percpu: cores))
        monkeypatch.setattr(busy, "time", SimpleNamespace(monotonic=lambda: seconds, process_time=lambda: own))

    set_counts(0, 0, 0, 0)
    meter = LoadMeter()
    set_counts(seconds, used, own, stolen)
    assert meter.busy is expected

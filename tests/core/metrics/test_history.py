from setpoint.core.metrics.history import ChartHistory
from setpoint.core.metrics.reading import Measure, Reading


def reading(**rates):
    return Reading(None, Measure(10, 10), 0, 0, 1.0, {"depth": Measure(7, 7), "other": Measure(1, 1)}, 0, False, rates)


def test_a_series_lines_up_with_the_points_and_goes_once_it_has_left_the_window():
    history = ChartHistory()
    history.add(0, None, 1, 1, ["depth"])
    history.add(10, reading(started=10, ttft_seconds=5, finished=10, slow=2), 1, 1, ["depth"])
    history.add(20, reading(started=0, ttft_seconds=0), 1, 1, ["depth"])
    assert {name: history.values(name) for name in history.series} == {
        "gauge:depth": [None, 7, 7],
        "ttft": [None, 0.5, None],
        "on_time": [None, 0.8, 0.9],
    }
    for step in range(120):
        history.add(30 + 10 * step, None, 1, 1, [])
    assert history.series == {}


def test_a_ratio_too_large_to_pack_stops_nothing():
    history = ChartHistory()
    history.add(0, reading(started=1e-30, ttft_seconds=1e15), 1, 1, [])
    assert history.values("ttft")[0] > 1e38

"""A run with minutes ends on time by a made-up clock, whatever its steps and validations cost."""

import pytest

from flowrecon.training import pace


def simulate(monkeypatch, minutes, step_seconds, pause=2.0, start_up=10.0, every=None):
    """The seconds at each row, and each step's place in a schedule of 1,000."""
    clock, rows, places = [start_up], [], []
    monkeypatch.setattr(pace, "monotonic", lambda: clock[0])
    timed = pace.pace_of({"steps": 1000, "minutes": minutes, "every": every}, {}, 0.0)
    while len(places) < timed.steps:
        places.append(timed.place(len(places)))
        clock[0] += step_seconds(clock[0]) + 5 * (len(places) == 1)
        if timed.is_row(len(places)):
            with timed.paused():
                clock[0] += pause * (1 if rows else 3)  # the first one also fits the pairs
            rows.append((len(places), clock[0]))
    return rows, places


@pytest.mark.parametrize(
    "step_seconds",
    [
        lambda time: 0.01,
        lambda time: 3.0,
        lambda time: 0.1 if time < 300 else 0.4,
        lambda time: 0.4 if time < 300 else 0.1,
        lambda time: 0.1 + 2 * (int(time * 10) % 31 == 0),
    ],
    ids=["fast", "slow", "slowing", "quickening", "stalling"],
)
def test_it_ends_on_time_at_the_end_of_its_schedule(monkeypatch, step_seconds):
    rows, places = simulate(monkeypatch, 10, step_seconds)
    assert rows[-1] == (len(places), pytest.approx(600, abs=4))
    assert 10 <= len(rows) <= 13
    assert places[0] == 0 and 990 <= places[-1] < 1000


def test_at_a_steady_speed_the_schedule_keeps_pace_with_the_steps(monkeypatch):
    places = simulate(monkeypatch, 10, lambda time: 0.2)[1]
    assert places == pytest.approx([1000 * n / len(places) for n in range(len(places))], abs=20)


def test_slow_validations_become_fewer_and_leave_most_of_the_time_to_the_steps(monkeypatch):
    rows, places = simulate(monkeypatch, 10, lambda time: 0.2, pause=20)
    assert 540 <= rows[-1][1] <= 610 and 0.2 * len(places) > 0.7 * 600


def test_every_still_counts_steps(monkeypatch):
    rows = simulate(monkeypatch, 5, lambda time: 0.2, every=100)[0]
    assert [step for step, _ in rows[:-1]] == list(range(100, rows[-1][0], 100))
    assert rows[-1][1] == pytest.approx(300, abs=3)


def test_a_time_that_is_over_at_the_start_gives_one_step(monkeypatch):
    assert [step for step, _ in simulate(monkeypatch, 0.01, lambda time: 0.2)[0]] == [1]

"""Tests of the plug-in, on a staged machine. Run them with pytest."""

from pathlib import Path

import pytest

from preflight.testing import StagedMachine

SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"


@pytest.fixture
def machine(tmp_path):
    return StagedMachine(tmp_path, Path(__file__).with_name("clocksource.py"))


def test_the_tsc_passes(machine):
    machine.write(SOURCE, "tsc")
    assert machine.check("clocksource==tsc", only="clock").verdict == "pass"


def test_a_slow_clock_is_given_as_the_cause(machine):
    machine.write(SOURCE, "hpet")
    report = machine.check("clocksource==tsc", only="clock")
    assert (report.verdict, report.requirements[0].findings) == ("fail", ["clock.slow-source"])


def test_no_clock_is_unknown(machine):
    assert machine.check("clocksource==tsc", only="clock").verdict == "unknown"

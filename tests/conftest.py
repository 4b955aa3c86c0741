import pytest
from hypothesis import settings

pytest.register_assert_rewrite("rig")

from rig.components import MISSING  # noqa: E402
from rig.machine import Machine  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=300)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test whose component is missing")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and MISSING in str(report.longrepr):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def two_gpus(machine):
    return machine.add_nvidia(2)

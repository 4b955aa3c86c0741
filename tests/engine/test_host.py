"""Host tells a missing file from one that cannot be read."""

import os

import pytest
from rig.command import UNPRIVILEGED

from preflight import Host, Unknown, Unreadable

EMPTY = {"read": None, "read_int": None, "read_fields": {}, "entries": [], "exists": False, "link_name": None}


@pytest.fixture
def host(tmp_path):
    (tmp_path / "file").write_text("1\n")
    (tmp_path / "loop").symlink_to("loop")  # not even root can read what is behind it
    return Host(str(tmp_path), {})


@pytest.mark.parametrize("method", EMPTY)
@pytest.mark.parametrize("path", ["/absent", "/file/below", "/a\0b"])
def test_what_is_missing_is_empty_even_when_strict(host, method, path):
    assert [getattr(one, method)(path) for one in (host, host.strict)] == [EMPTY[method]] * 2
    assert host.unreadable == {}


@pytest.mark.parametrize("method", EMPTY)
def test_what_cannot_be_read_is_noted_and_raises_when_strict(host, method):
    with pytest.raises(Unreadable, match="/loop/value cannot be read") as raised:
        getattr(host.strict, method)("/loop/value")
    assert (isinstance(raised.value, Unknown), list(host.unreadable)) == (True, ["/loop/value"])
    assert getattr(host, method)("/loop/value") == EMPTY[method]


def test_views_of_a_strict_host_are_strict(host, tmp_path):
    with pytest.raises(Unreadable):
        host.strict.local.with_env({}).read(f"{tmp_path}/loop")
    assert (host.strict.read_int("/file"), host.strict.link_name("/file")) == (1, None)


def test_the_list_of_unreadable_paths_is_bounded(host):
    for number in range(1000):
        host.read(f"/loop/{number}")
    assert len(host.unreadable) == 20


SENSOR = """
    HOT = Fault("sensor.hot", "node", "fail", "Hot.", "cool it")
    @record
    class Sensor:
        degrees: object
    @probe("sensor", Sensor, absent=lambda sensor: sensor.degrees is None)
    def read(host, facts): return Sensor({}.read_int("/sensor"))
    @detects(HOT)
    def look(facts):
        if (facts[Sensor].degrees or 0) > 90:
            yield HOT.seen("it is hot")
"""


@pytest.mark.parametrize(
    ("reader", "code", "status", "reason"), [("host.strict", 3, "error", "unreadable"), ("host", 0, "absent", "")]
)
def test_a_file_that_this_user_may_not_read(machine, plugin, reader, code, status, reason):
    plugin(SENSOR.format(reader))
    assert machine.run("--only", "sensor").quiet
    machine.write("/sensor", 99)
    machine.path("/sensor").chmod(0)
    result = machine.run("--only", "sensor", prefix=UNPRIVILEGED if os.geteuid() == 0 else ())
    probe = result.report["probes"]["sensor"]
    assert (result.code, probe["status"], probe["reason"]) == (code, status, reason)
    assert probe["unreadable"] == {"/sensor": "Permission denied"}

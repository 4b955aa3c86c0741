import pytest
from rig.fleet import as_node, node_reports
from rig.servers import Collector, Postgres


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Returns a function that makes a node's report: report("fail", "gpu1", seconds_ago=60)."""
    texts = node_reports(tmp_path_factory.mktemp("nodes"))
    return lambda condition, *arguments, **fields: as_node(texts[condition], *arguments, **fields)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return "fleet.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def start(tmp_path):
    """Yields a function that starts a collector. The test fails if any of them logs a traceback."""
    started = []

    def start(*arguments, **options):
        started.append(Collector(tmp_path, *arguments, **options))
        return started[-1]

    yield start
    for collector in started:
        collector.kill()
    assert [text for collector in started if "Traceback" in (text := collector.log.read_text())] == []

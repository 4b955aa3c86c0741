import json
import subprocess
import time

import httpx
import pytest
import yaml
from rig.command import eventually, run
from rig.components import INTEGRATIONS, tool
from rig.servers import answers, free_port


@pytest.mark.slow
def test_promtool_and_node_exporter_accept_the_textfile(failing):
    failing.run("--output", "prometheus=preflight.prom")
    checked = run([tool("promtool"), "check", "metrics"], input=(failing.work / "preflight.prom").read_text())
    assert (checked.code, checked.stderr) == (0, "")
    address = f"127.0.0.1:{free_port()}"
    options = [
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={failing.work}",
    ]
    with subprocess.Popen([tool("prometheus-node-exporter"), f"--web.listen-address={address}", *options]) as exporter:
        try:
            assert eventually(lambda: answers(f"http://{address}/metrics"))
            metrics = httpx.get(f"http://{address}/metrics", trust_env=False).text
        finally:
            exporter.kill()
    for sample in ("node_textfile_scrape_error 0", 'preflight_verdict{verdict="fail"} 1', 'id="nvidia.repair-pending"'):
        assert sample in metrics
    began = next(line for line in metrics.splitlines() if line.startswith("preflight_last_run"))
    assert abs(float(began.split()[1]) - time.time()) < 600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "firing"),
    [
        ({}, set()),
        ({"ecc": 1}, {"NodeFault"}),
        ({"remap_pending": 1}, {"Warning"}),
        ({"fail_name": "crash"}, {"CannotTell", "Warning"}),
    ],
)
def test_the_alerts_fire_on_our_own_metrics(two_gpus, state, firing):
    two_gpus.gpus[0].update(state)
    samples = [line.rpartition(" ") for line in two_gpus.run("--node", "--format", "prometheus").stdout.splitlines()]
    series = {name: f"{value}x200" for name, _, value in samples if name[0] != "#"}
    series["preflight_last_run_timestamp_seconds"] = "0+60x100 6000x50"  # the cron job dies; later its file is removed

    def alerts(minute, names):
        expected = [{"labels": f'{{alertname="Preflight{name}"}}', "value": 1} for name in names]
        return {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": expected,
        }

    cases = [alerts(90, firing), alerts(130, {*firing, "Stopped"}), alerts(190, {*firing, "Vanished"})]
    test = {"interval": "1m", "input_series": [{"series": name, "values": values} for name, values in series.items()]}
    document = {
        "rule_files": [str(INTEGRATIONS / "monitoring/alerts.yml")],
        "tests": [{**test, "promql_expr_test": cases}],
    }
    (two_gpus.work / "test.yml").write_text(yaml.safe_dump(document))
    result = run([tool("promtool"), "test", "rules", two_gpus.work / "test.yml"])
    assert result.code == 0, result


def test_the_node_problem_detector_rule(two_gpus):
    (rule,) = json.loads((INTEGRATIONS / "monitoring/node-problem-detector.json").read_text())["rules"]
    two_gpus.gpus[1]["ecc"] = 1
    result = two_gpus.run(*rule["args"])
    assert (result.code, result.stdout.startswith("nvidia.ecc-uncorrectable: GPU 1")) == (1, True)

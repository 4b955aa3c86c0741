"""Lines that name an error, and are not why the job failed."""

import subprocess
import sys
from datetime import datetime, timedelta

import pytest
from rig.command import PREFLIGHT, run
from rig.why import ECC, LIBRARY, WATCHDOG, answer_to, ask, steps, traceback

TESTS = """
import pytest

@pytest.mark.parametrize("message", ["GPU is lost"])
def test_retry(message):
    error = RuntimeError("CUDA error: uncorrectable ECC error encountered")
    assert [message] == ["Xid 79: GPU has fallen off the bus"]
"""
OWN = traceback("NameError: name 'modle' is not defined")
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-20T10:00:00 DUE TO TIME LIMIT ***\n"
TIMEOUT = "2026-03-20 10:00:00 ERROR Watchdog caught collective operation timeout\n"
XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=7, GPU has fallen off the bus.\n"
PORT_ERROR = "gpu1:7:9 [0] NCCL WARN NET/IB : mlx5_0:1 Got async event : port error\n"


def python(tmp_path, source, *arguments):
    """Returns what Python prints for a script."""
    (tmp_path / "test_job.py").write_text(source)
    command = [sys.executable, *arguments, "test_job.py"]
    return subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def xid(stamp="[%a %b %e %T %Y] ", **before_the_end):
    return (datetime(2026, 3, 20, 10) - timedelta(**before_the_end)).strftime(stamp) + XID


@pytest.mark.parametrize("options", ["-q", "-v", "-vv", "--showlocals", "--tb=short"])
def test_what_pytest_quotes_of_a_test_does_not_blame_the_node(tmp_path, options):
    answer = answer_to(python(tmp_path, TESTS, "-m", "pytest", options))
    assert (answer.blame, answer.first_error.text.split()[:3]) == ("job", ["E", "AssertionError:", "assert"])


@pytest.mark.parametrize("body", [f"raise RuntimeError({ECC[14:]!r})", f"print('    ' + {ECC!r}); assert 0"])
def test_what_a_test_really_met_still_counts(tmp_path, body):
    answer = answer_to(python(tmp_path, f"def test_step():\n    {body}\n", "-m", "pytest"))
    assert (answer.blame, "ECC" in answer.first_error.text) == ("node", True)


@pytest.mark.parametrize(
    "quoted",
    [
        "HEAD is now at 3fa9c21 Handle Xid 79: GPU has fallen off the bus",
        "2026-03-01T10:00:00.1234567Z HEAD is now at 3fa9c21 Fix CUDA error: an illegal memory access was encountered",
        "3fa9c21 (HEAD -> main) Retry if the GPU is lost",
        f"commit {'3fa9c21d' * 5}\nAuthor: ci\nDate:   today\n\n    Retry if the GPU is lost\n",
        " * [new branch]      gpu-is-lost -> origin/gpu-is-lost",
        "Switched to a new branch 'fix/cuda-out-of-memory'",
        'Commit message: "Explain uncorrectable ECC error encountered"',
        "CI_COMMIT_TITLE=Fix CUDA error: an illegal memory access was encountered",
    ],
)
def test_a_commits_title_is_no_error(quoted):
    assert answer_to(f"{quoted}\nbuilding\n").blame == "none"
    assert answer_to(f"{quoted}\n" + traceback("ModuleNotFoundError: No module named 'a'")).blame == "environment"


@pytest.mark.parametrize(
    "body",
    [
        "self.assertEqual(TEXT, 'ok')",
        "self.assertIn(TEXT, 'ok')",
        "self.assertRaisesRegex(KeyError, TEXT, {}.pop, 1)",
        "with self.subTest(TEXT): self.assertEqual(1, 2)",
    ],
)
def test_what_unittest_compares_does_not_blame_the_node(tmp_path, body):
    source = f"import unittest\nTEXT = {ECC[14:]!r}\nclass T(unittest.TestCase):\n def test(self):\n  {body}\n"
    assert answer_to(python(tmp_path, source, "-m", "unittest", "-v")).blame == "job"


@pytest.mark.parametrize("option", ["--collect-only", "--durations=0"])
def test_the_name_of_a_test_is_no_error(tmp_path, option):
    source = TESTS.replace("assert", "_ =")
    assert answer_to(python(tmp_path, source, "-m", "pytest", "-vv", option)).blame == "none"


@pytest.mark.parametrize(
    "text",
    [
        "[check] GPU has fallen off the bus: 0",
        'Checking dmesg for "GPU has fallen off the bus"... OK',
        "No uncorrectable ECC error encountered on any GPU.",
        "        Remapping Failure Occurred        : No",
        "#SBATCH --exclude=gpu13  # GPU has fallen off the bus",
        "Namespace(lr=0.1, retry_on=['uncorrectable ECC error encountered'])",
        "retry_on:\n  - uncorrectable ECC error encountered",
        "REASON   USER   TIMESTAMP   NODELIST\nGPU is lost root 2026-03-01T03:12:44 gpu13",
        "diff --git a/a.py b/a.py\nindex 3f2a9c0..7e8b4c1\n@@ -1 +1 @@\n+raise Lost('GPU is lost')",
    ],
)
def test_a_fault_that_is_only_named_does_not_blame_the_node(text):
    assert answer_to(f"{steps(5)}{text}\n").blame == "none"
    assert answer_to(f"{text}\n" + traceback("RuntimeError: CUDA error: device-side assert triggered")).blame == "job"


@pytest.mark.parametrize(
    "text",
    [
        f"{ECC[14:]} on device: 0",
        "Checking GPU 3: GPU has fallen off the bus",
        "Checking for GPUs... Unable to determine the device handle for GPU0: Unknown Error",
        "Unhealthy:\n - node07: GPU has fallen off the bus",
        f"FAILED t.py::test_a[cuda] - {ECC} [device 0]",
        f"3fa9c21e5b7d {ECC}",
        f"____ Training ____\nerror = {ECC[14:]}",
        "REASON   USER   TIMESTAMP   NODELIST\nUnable to determine the device handle for GPU0: Unknown Error",
    ],
)
def test_a_fault_that_only_looks_quoted_blames_the_node(text):
    assert answer_to(f"{steps(5)}{text}\n").blame == "node"


@pytest.mark.parametrize("line", ["t.py::test_a[cuda] FAILED", "ERROR: test_a (t.T) (n=3)", "Error opening card : 0"])
def test_a_log_that_ends_on_a_failure_without_a_reason_is_unknown(line):
    assert answer_to(f"{steps(5)}{line}\n").blame == "unknown"


@pytest.mark.parametrize(
    "line",
    [
        f"[ 81234.112233] {XID}",
        f"[Dec 7 03:12] {XID}",
        "[Mon Dec  7 03:12:44 2026] Memory cgroup out of memory: Killed process 2211 (python)\n",
        "[    5.112233] ACPI Error: AE_NOT_FOUND, While resolving a named reference package element\n",
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n",
    ],
)
def test_what_is_printed_of_the_node_after_the_job_has_finished_is_no_failure(line):
    assert answer_to(steps(5) + "Training complete. Saved the model.\n" + line).blame == "none"
    assert answer_to(steps(5) + line).blame != "none"


@pytest.mark.parametrize(
    ("logs", "blame"),
    [
        ([steps(9) + TIME_LIMIT + xid(days=60)], "job"),
        ([steps(9) + TIMEOUT + xid(days=2)], "unknown"),
        ([xid(days=2), steps(9) + TIMEOUT], "unknown"),
        ([steps(9) + TIMEOUT + xid("%FT%T,000000+00:00 ", days=2)], "unknown"),
        (["2026-03-20 09:00:00 step 1\n" + TIME_LIMIT + xid(days=2)], "job"),
        (["Fri Mar 20 09:00:00 UTC 2026\n" + steps(9) + "Killed\n" + xid(days=2)], "unknown"),
        ([traceback("ModuleNotFoundError: No module named 'a'") + XID], "environment"),
        ([steps(9) + xid(days=2).replace(XID, f"{ECC[14:]}\n") + "2026-03-20 10:00:00 ERROR KeyError: 1\n"], "job"),
        # It may have made the job hang, or keep it from starting.
        ([steps(9) + TIME_LIMIT + xid(days=2)], "node"),
        (["2026-03-18 09:59:00 step 1\n" + TIMEOUT + xid(days=2)], "node"),
        (["will end at 2026-03-29 10:00:00\nstep 1, ETA 2026-03-28 10:00:00\n" + TIMEOUT + xid(minutes=10)], "node"),
        ([steps(9) + TIMEOUT + xid(minutes=10)], "node"),
        ([steps(9) + TIMEOUT + xid(days=60) + xid(minutes=10)], "node"),
        (["2026-03-20 10:00:00 ERROR RuntimeError: No CUDA GPUs are available\n" + xid(days=60)], "node"),
    ],
    ids=range(14),
)
def test_a_fault_in_a_copy_of_the_kernels_log_counts_by_its_time(logs, blame):
    assert answer_to(*logs).blame == blame


def test_a_port_error_explains_a_timeout_only_if_the_job_did_not_work_on():
    assert answer_to(steps(9) + PORT_ERROR + steps(5) + WATCHDOG.format(0)).blame == "node"
    assert answer_to(steps(9) + PORT_ERROR + steps(5000) + WATCHDOG.format(0)).blame == "unknown"
    assert answer_to(PORT_ERROR + steps(5000) + PORT_ERROR + WATCHDOG.format(0)).blame == "node"


@pytest.mark.parametrize(
    "line",
    [
        "2026-03-01 10:00:00.1: E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable "
        "device is detected\n",
        "2026-03-01 10:00:00.1: W dso_loader.cc:59] Could not load dynamic library 'libcudart.so.10.1'; dlerror\n",
        "2026-03-01 10:00:00.1 [E:onnxruntime:Default, provider_bridge_ort.cc:1548 TryGetProviderInfo_CUDA] Failed to "
        "load library libonnxruntime_providers_cuda.so with error: libcublasLt.so.11: cannot open shared object file\n",
    ],
)
def test_a_framework_that_falls_back_to_the_cpu_has_not_failed(line):
    assert answer_to(line + OWN).blame == "job"
    assert answer_to(line + "wrote a shard\n" * 5).blame == "none"
    answer = answer_to(line + traceback("InvalidArgumentError: Cannot assign a device for operation MatMul"))
    assert (answer.blame, answer.first_error.line) == ("environment", 1)


def test_a_pod_that_started_in_the_end_did_not_fail_to():
    waited = "  Warning  FailedScheduling  9m  default-scheduler  error: 0/4 nodes: 4 Insufficient nvidia.com/gpu.\n"
    assigned = "  Normal   Scheduled  5m  default-scheduler  Successfully assigned ml/train to gpu01\n"
    no_image = '  Warning  Failed  4m  kubelet  Failed to pull image "train:7"\n'
    started = "  Normal   Started  3m  kubelet  Started container train\n"
    assert answer_to(waited).blame == "environment"
    assert answer_to(waited + assigned + no_image).first_error.line == 3
    assert answer_to(waited + assigned + no_image + started).first_error.line == 3  # a sidecar may have started
    assert answer_to(waited + assigned + "  Warning  FailedMount  4m  kubelet  no secret\n" + started).blame == "none"
    assert answer_to("      Exit Code:    1\n" + waited + assigned + started).blame == "unknown"


@pytest.mark.parametrize(("status", "blame"), [("Succeeded", "none"), ("Running", "job")])
def test_a_pod_that_succeeded_has_got_over_its_last_state(status, blame):
    pod = f"Status:   {status}\nContainers:\n  train:\n    Last State: Terminated\n      Reason: OOMKilled\n"
    assert answer_to(pod).blame == blame


@pytest.mark.parametrize(
    ("statement", "blame"),
    [
        ("assert torch.cuda.is_available()", "environment"),
        ("assert torch.cuda.device_count() >= 8", "unknown"),
        ("raise RuntimeError('expected 8 GPUs, found 7')", "unknown"),
        ("assert size % torch.cuda.device_count() == 0", "job"),
        ("assert len('') == 2", "job"),
    ],
)
def test_an_assertion_is_read_by_what_it_asserts(statement, blame):
    exception = "RuntimeError: expected 8 GPUs, found 7" if "raise" in statement else "AssertionError"
    assert answer_to(traceback(exception).replace("result = work(batch)", statement)).blame == blame


@pytest.mark.parametrize(
    ("handler", "blame"),
    [
        ("fast = slwo", "job"),
        ("raise RuntimeError('it takes the fast one')", "environment"),
        ("import b", "environment"),
    ],
)
def test_an_import_that_the_job_does_without_is_not_its_failure(tmp_path, handler, blame):
    source = f"try:\n    import a_missing_package\nexcept ImportError:\n    {handler}\n"
    assert answer_to(python(tmp_path, source)).blame == blame


@pytest.mark.parametrize("message", ["all_gather failed on a peer", "another rank has failed.", "all_reduce failed"])
def test_the_jobs_own_word_that_a_peer_failed_is_a_symptom(message):
    own = traceback(f"RuntimeError: {message}", prefix="[rank0]: ")
    answer = answer_to(own + traceback(ECC, prefix="[rank3]: "))
    assert (answer.blame, answer.first_error.rank, answer_to(own).blame) == ("node", 3, "unknown")


def test_what_a_library_raises_as_the_job_is_ended_is_not_the_cause():
    no_file = "FileNotFoundError: [Errno 2] No such file or directory"
    sharer = traceback(no_file, "/usr/lib/python3.11/multiprocessing/resource_sharer.py:86:get_connection")
    cancelled = TIME_LIMIT.replace(" DUE TO TIME LIMIT", "")
    assert answer_to(steps(9) + cancelled + sharer).cause.startswith("the job was cancelled")
    assert answer_to(steps(9) + TIME_LIMIT + traceback(no_file, f"{LIBRARY}/a.py:7:close")).first_error.line == 10


def test_a_group_that_could_not_be_started_explains_its_absence():
    refused = "2026-03-01 10:00:00 WARNING c10d: The client socket has timed out while trying to connect to (a, 1)\n"
    missing = traceback("ValueError: Default process group has not been initialized")
    assert (answer_to(missing).blame, answer_to(refused + missing).blame) == ("job", "environment")


def test_a_request_that_a_server_refused_is_no_failure():
    file = f"{LIBRARY}/vllm/entrypoints/openai/serving_engine.py"
    refusal = traceback(
        "ValueError: This model's maximum context length is 4096 tokens.",
        f"{file}:400:_preprocess_chat",
        prefix="ERROR 03-01 10:00:00 [serving_chat.py:200] ",
        first=f"{file}:183:create_chat_completion",
    )
    heading = "ERROR 03-01 10:00:00 [serving_chat.py:200] Error in preprocessing prompt inputs\n"
    assert answer_to(heading + refusal + 'INFO: "POST /v1/chat/completions HTTP/1.1" 400 Bad Request\n').blame == "none"


def test_secrets_in_a_commands_arguments_are_hidden(tmp_path):
    arguments = ["false", "--password", "hunter two", "--api-key", "abc123def", "--token", "--name", "kept"]
    answer = ask(input=python(tmp_path, f"import subprocess\nsubprocess.run({arguments}, check=True)\n"))
    hidden = "['false', '--password', (hidden), '--api-key', (hidden), '--token', '--name', 'kept']"
    assert hidden in answer["first_error"]["text"]


@pytest.mark.parametrize(
    "text",
    [
        "Command '['wandb', 'login', '--relogin', '{}']' failed",
        "Command '['docker', 'login', '-u', 'ana', '-p', '{}', 'nvcr.io']' failed",
        "Command 'curl -sS -u ana:{} https://data.example/a' failed",
        "Command 'wandb login --host https://wandb.example {}' failed",
        "Command 'docker login -p{} nvcr.io' failed",
        "Command 'curl --user=ana:{} https://data.example/a' failed",
        "Command 'sshpass -p {} scp a b:' failed",
        "404 for url: https://hooks.slack.com/services/{}",
        "404 for url: https://discord.com/api/webhooks/{}",
        "400 for url: https://api.telegram.org/bot{}/sendMessage",
    ],
)
def test_a_secret_without_a_name_is_hidden(text):
    secret = "1234567:" * ("bot" in text) + "3f2a9c0d7e" * 4
    assert answer_to(f"OSError: {text.format(secret)}").first_error.text == f"OSError: {text.format('(hidden)')}"


def test_the_ports_and_users_of_other_commands_are_no_secrets():
    text = "OSError: Command 'docker login nvcr.io && curl -O a; docker run -u 1000:1000 -p 8080:80 /bot1:a' failed"
    assert answer_to(text).first_error.text == text


def test_a_launcher_that_is_not_installed_is_the_environment(tmp_path):
    result = run([PREFLIGHT, "-q", "--only=cpu", "--watch", "--", "a-missing-launcher", "train.py"], cwd=tmp_path)
    assert (result.code, "blame  environment" in result.stderr) == (127, True), result

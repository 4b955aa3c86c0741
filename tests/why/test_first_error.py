"""Which of a log's errors is the cause, and whether the job failed at all."""

import json

import pytest
from rig.why import ECC, LIBRARY, WATCHDOG, answer_to, steps, traceback

OWN = traceback("KeyError: 'label'", "data.py:3:read", prefix="[rank2]: ")
CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4711"
NO_ANSWER = "gpu1:7:9 [0] NCCL WARN NET/IB : Got completion from peer 10.0.0.4<4021> with error 12, opcode 0\n"
SUMMARY = """\
E0301 10:31:00.000000 7 api.py:869] failed (exitcode: {0}) local_rank: 1 (pid: 9) of binary: python
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
Root Cause (first observed failure):
[0]:
  time      : 2026-03-01_10:31:00
  host      : gpu07.example
  rank      : 9 (local_rank: 1)
  exitcode  : {0} (pid: 9)
"""
CAUGHT = 'Traceback (most recent call last):\n  File "train.py", line 8, in attempt\n    work()\n{}\n'
OUT_OF_MEMORY = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def first(*logs, **options):
    answer = answer_to(*logs, **options)
    return answer.blame, answer.first_error and answer.first_error.text


def test_the_cause_comes_after_its_symptoms():
    symptoms = WATCHDOG.format(0) + traceback(CLOSED, prefix="[rank1]: ") + NO_ANSWER
    answer = answer_to(steps(5) + symptoms + OWN + SUMMARY.format(1))
    assert (answer.blame, answer.first_error.line, answer.first_error.rank) == ("job", 17, 2)
    assert any("Watchdog" in line for line in answer.evidence)


def test_interleaved_tracebacks_keep_their_own_frames():
    other = traceback(CLOSED, "/usr/lib/python3/dist-packages/torch/c10d.py:9:all_reduce", prefix="[rank1]: ")
    answer = answer_to("".join(a + b for a, b in zip(other.splitlines(True), OWN.splitlines(True))))
    assert (answer.first_error.rank, answer.evidence[0]) == (2, "raised at data.py:3 in read")


def test_a_killed_rank_outranks_those_that_waited_and_gets_its_host_from_the_summary():
    answer = answer_to(steps(5) + WATCHDOG.format(0) + NO_ANSWER + SUMMARY.format(-9))
    assert (answer.blame, "SIGKILL" in answer.cause) == ("unknown", True)
    assert (answer.first_error.rank, answer.first_error.host) == (9, "gpu07.example")


def test_of_two_causes_the_stamps_tell_the_first_in_any_order_of_files():
    early, late = f"2026-03-01 10:00:01 ERROR {ECC}\n", "2026-03-01 10:00:09 ERROR OSError: Address already in use\n"
    assert first(late, early)[0] == first(early, late)[0] == first(late + early)[0] == "node"


@pytest.mark.parametrize(
    ("log", "blame", "text"),
    [
        # A time limit explains the signals that follow it, but not a hang or an exception before it.
        (
            "*** JOB 7 ON gpu01 CANCELLED AT 10:00 DUE TO TIME LIMIT ***\nsrun: error: gpu01: task 0: Killed",
            "job",
            "LIMIT",
        ),
        (WATCHDOG.format(1) + "*** JOB 7 ON gpu01 CANCELLED AT 10:00 DUE TO TIME LIMIT ***", "unknown", "Watchdog"),
        (OWN + "*** JOB 7 ON gpu01 CANCELLED AT 10:00 DUE TO TIME LIMIT ***", "job", "KeyError"),
        (SUMMARY.format(-9) + "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.", "job", "oom-kill"),
        # A warning explains the error that it leads to, and no other.
        (
            "a.py:7: UserWarning: CUDA initialization: CUDA unknown error\nRuntimeError: No CUDA GPUs are available",
            "node",
            "unknown",
        ),
        ("a.py:7: UserWarning: CUDA initialization: CUDA unknown error\n" + OWN, "job", "KeyError"),
        # Noise before the failure, and after it.
        (CAUGHT.format("ImportError: libfast.so: cannot open shared object file") + OWN, "job", "KeyError"),
        (OUT_OF_MEMORY + steps(50) + WATCHDOG.format(0), "unknown", "Watchdog"),
        (
            traceback(ECC) + "Exception ignored in: <function A.__del__>\n" + CAUGHT.format("AttributeError: x"),
            "node",
            "ECC",
        ),
        # Chains.
        (
            CAUGHT.format("KeyError: 1") + "\nDuring handling of the above exception:\n\n" + traceback(ECC),
            "node",
            "ECC",
        ),
        (
            CAUGHT.format("ModuleNotFoundError: No module named 'a'")
            + "\nThe above exception was the direct cause of it\n\n"
            + traceback("RuntimeError: training failed"),
            "environment",
            "No module",
        ),
        # Source code is no message.
        (
            traceback("KeyError: 7").replace("result = work(batch)", "check('uncorrectable ECC error encountered')"),
            "job",
            "KeyError",
        ),
        # Python prints its buffered stdout after the traceback, and a script may go on after its command.
        (traceback("KeyError: 7") + steps(120) + "Training completed\n", "job", "KeyError"),
        (
            "cudaMalloc failed: out of memory\n" + steps(80) + "srun: error: gpu1: task 0: Exited with exit code 1",
            "job",
            "cudaMalloc",
        ),
    ],
    ids=range(14),
)
def test_the_first_real_error(log, blame, text):
    found = first(log)
    assert (found[0], text in found[1]) == (blame, True), found


@pytest.mark.parametrize(
    "log",
    [
        steps(2) + CAUGHT.format(OUT_OF_MEMORY) + steps(5),
        "WARNING:xformers:Triton is not available\n" + CAUGHT.format("ModuleNotFoundError: No module named 'triton'"),
        steps(5) + "Exception ignored in: <function A.__del__>\n" + CAUGHT.format("OSError: Bad file descriptor"),
        "Connection reset by peer, retrying in 2 s\nfetched\n",
        OWN + SUMMARY.format(1) + steps(5) + "Training completed\n",
        "ERROR the cache is stale\n" + "wrote a shard\n" * 3000,
        steps(5) + "[W301 10:00:00.1 TCPStore.cpp:125] [c10d] recvValue failed: Connection reset by peer\n",
    ],
    ids=range(7),
)
def test_a_job_that_went_on_has_not_failed(log):
    assert first(log) == ("none", None)


def test_the_exit_code_tells_what_the_log_does_not():
    assert first(steps(5), exit_code=1) == ("unknown", None)
    assert "SIGKILL" in answer_to(steps(5), exit_code=137).cause
    assert first(steps(5) + CAUGHT.format("KeyError: 1") + steps(900), exit_code=1) == ("job", "KeyError: 1")
    assert first(OWN, exit_code=0) == ("none", None)


@pytest.mark.parametrize(
    ("prefix", "rank", "host"),
    [
        ("[rank12]: ", 12, None),
        ("[default3]:[rank11]: ", 11, None),
        (" 7: ", 7, None),
        ("[1,5]<stderr>:", 5, None),
        ("[5] ", 5, None),
        ("gpu-07: [rank3]: ", 3, "gpu-07"),
        ("\x1b[36m(RayTrainWorker pid=71, ip=10.0.0.7)\x1b[0m ", None, "10.0.0.7"),
        ("[1;36m(VllmWorker rank=7 pid=26)[0;0m ERROR 05-05 17:03:35 [executor.py:470] ", 7, None),
        ("[pod/train-0/main] 2026-03-01T10:00:00.123456789Z ", None, None),
        ("2026-03-01T10:00:00.123456789Z stderr F ", None, None),
        ("test\tRun training\t2026-03-01T10:00:00.1234567Z ", None, None),
        ("2026-03-01T10:00:00.123456Z 01E ", None, None),
        ("trainer-1  | ", None, None),
        ("[2026-03-01T10:00:00.727090Z] fa88a9df [rank=2] || ", 2, None),
        ("Mar  1 10:00:00 gpu07 python[71]: ", None, "gpu07"),
        ("a launcher of our own >> ", None, None),
    ],
)
def test_a_traceback_is_read_under_any_prefix(prefix, rank, host):
    answer = answer_to("started\n" + traceback("KeyError: 'label'", "data.py:3:read", prefix=prefix))
    error = answer.first_error
    assert (answer.blame, error.line, error.rank, error.host) == ("job", 7, rank, host)
    assert (answer.evidence, "\x1b" in error.text) == (["raised at data.py:3 in read"], False)


def test_a_rank_gets_the_host_that_another_line_gave_it():
    assert (
        answer_to(
            "2: gpu07:71:71 [2] NCCL INFO Init COMPLETE\n" + traceback("KeyError: 1", prefix="2: ")
        ).first_error.host
        == "gpu07"
    )


def test_secrets_are_hidden():
    answer = answer_to("OSError: no access to https://me:hunter22@hub.example/model with --token abcDEF123456")
    assert answer.first_error.text == "OSError: no access to https://(hidden)@hub.example/model with --token (hidden)"


NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
THREAD = 'Traceback (most recent call last):\n  File "/usr/lib/python3.11/threading.py", line 995, in _bootstrap\n{}\n'


@pytest.mark.parametrize(
    ("logs", "blame"),
    [
        # What a script's nvidia-smi, a monitor's thread or an earlier attempt says does not blame the node.
        ([NO_DRIVER + traceback("KeyError: 1")], "job"),
        ([NO_DRIVER + "using the CPU\n" * 4 + "Done\n"], "none"),
        ([steps(50), NO_DRIVER], "unknown"),
        ([steps(50) + "Training complete\n", NO_DRIVER], "none"),
        ([THREAD.format("NVMLError: Driver/library version mismatch") + steps(30) + traceback("KeyError: 1")], "job"),
        ([traceback(ECC) + SUMMARY.format(1) + steps(100) + traceback("KeyError: 1")], "job"),
        (["+ grep -q 'GPU is lost' kern.log\n"], "none"),
        (['{"level": "warning", "msg": "Driver/library version mismatch"}\n' + '{"level": "info"}\n' * 2], "unknown"),
        # A closing echo, or buffered output, undoes no failure.
        ([steps(9) + "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\nTraining finished\n"], "job"),
        ([steps(9) + f"  what():  {ECC[14:]}\nTraining finished\n"], "node"),
        (["run.sh: line 3: torchrun: command not found\nTraining completed\n"], "environment"),
        (["Error executing job with overrides: []\n" + CAUGHT.format("KeyError: 1") + steps(40)], "job"),
        ([CAUGHT.format("KeyError: 1") + steps(40)], "unknown"),
        (["no checkpoint, skipping it\n" + traceback("KeyError: 1")], "job"),
        # Errors of other forms.
        (["/usr/bin/python3: No module named torch\n"], "environment"),
        ([traceback("Diverged: at once")], "job"),
        ([steps(5) + traceback("")], "unknown"),
        ([steps(5) + "Fatal error at step 50\n"], "unknown"),
        (["ERROR: failed to allocate 8 GB for the mesh\n"], "job"),
        ([json.dumps({"level": "error", "exc": traceback("KeyError: 1")})], "job"),
        ([traceback("AttributeError: 'Net' object has no attribute 'fc3'", f"{LIBRARY}/nn.py:7:__getattr__")], "job"),
        (
            ["Cuda driver error 804 in call at file a.h\napplication called MPI_Abort(MPI_COMM_WORLD, -1)\n"],
            "environment",
        ),
        (["F0504 12:30:02.9 26 common.cpp:163] Check failed: error == cudaSuccess (2 vs. 0)\n"], "job"),
        (["F0504 12:30:02.9 26 common.cpp:163] Check failed: count > 0\n"], "unknown"),
        ([NO_DRIVER + traceback("ModuleNotFoundError: No module named 'a'")], "environment"),
        ([NO_DRIVER + "*** JOB 7 ON gpu01 CANCELLED AT 10:00 DUE TO TIME LIMIT ***\n"], "job"),
        ([NO_DRIVER + traceback("RuntimeError: No CUDA GPUs are available")], "node"),
        ([NO_DRIVER + "using the CPU\n" * 4], "unknown"),
        (
            ["failed call to cuInit: CUDA_ERROR_UNKNOWN\n" + traceback("ModuleNotFoundError: No module named 'a'")],
            "environment",
        ),
        ([steps(5) + "*** JOB 7 ON gpu01 CANCELLED AT 10:00 ***\n" + NO_ANSWER], "unknown"),
        ([OWN + "srun: error: gpu1: task 2: Exited with exit code 1\n" + steps(9)], "unknown"),
        (["sh: 1: torchrun: not found\n"], "environment"),
        (["Out of memory\n"], "job"),
        # What a process says as it gives up counts, in any words; what it said before a kill does not.
        (["solver::Abort::3::Out of gpu memory\nSIGABRT\n"], "job"),
        (["reserve: failed to allocate a buffer\nrun.sh: line 2: 71 Segmentation fault\n"], "job"),
        (["reserve: failed to allocate a buffer\nrun.sh: line 2: 71 Killed\n"], "unknown"),
        (
            ["/usr/bin/ld: cannot find -l:libcuda.so.1\n" + traceback("subprocess.CalledProcessError: gcc")],
            "environment",
        ),
        ([traceback("RuntimeError: Unable to write to /models", f"{LIBRARY}/cache.py:7:check")], "environment"),
        ([traceback("KeyError: 'getpwuid(): uid not found: 1000910000'")], "environment"),
        (
            [
                "WARNING:root:slow\n"
                + CAUGHT.format("OSError: a.so: undefined symbol: f")
                + "The above exception was the direct cause\n"
            ],
            "environment",
        ),
    ],
    ids=range(40),
)
def test_the_blame_of_a_whole_log(logs, blame):
    assert answer_to(*logs).blame == blame


def test_a_tasks_number_is_not_taken_for_a_rank():
    hosts = "0: gpu01:7:7 [0] NCCL INFO Init COMPLETE\n1: gpu02:7:7 [0] NCCL INFO Init COMPLETE\n"
    error = answer_to(hosts + traceback(ECC, prefix="0: [rank1]: ")).first_error
    assert (error.rank, error.host) == (1, "gpu01")
    requeued = hosts + steps(5) + hosts.replace("gpu01", "gpu09") + traceback(ECC, prefix="0: [rank1]: ")
    assert answer_to(requeued).first_error.host == "gpu09"


def test_a_rank_that_exited_without_an_error_is_named_before_those_that_lost_it():
    answer = answer_to(steps(5) + "no more data\n" + traceback(CLOSED, prefix="[rank8]: ") + SUMMARY.format(1))
    assert (answer.blame, answer.first_error.rank, answer.first_error.host) == ("unknown", 9, "gpu07.example")
    assert "sys.exit()" in answer.cause
    assert first(steps(5) + traceback(CLOSED, prefix="[rank9]: ") + SUMMARY.format(1))[1].endswith(CLOSED)

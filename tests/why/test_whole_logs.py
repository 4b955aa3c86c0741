"""Logs as jobs leave them: with several runs, with errors that did no harm, and with output after the end."""

import subprocess
import sys
from itertools import count

import pytest
from rig.why import ECC, LIBRARY, answer_to, ask, steps, traceback

RANK = "[rank0]: "
GAVE_UP = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError:", first="torchrun:40:<module>")
NO_MODULE = "ModuleNotFoundError: No module named 'einops'"
DISK_FULL = "OSError: [Errno 28] No space left on device"
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory: 'last.pt'"
REPORT = "srun: error: gpu1: task 0: Exited with exit code 1\n"
CANCELLED = "slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-01T10:00:00{} ***\n"
TIME_LIMIT = CANCELLED.format(" DUE TO TIME LIMIT")
NO_CONDA = "CondaError: Run 'conda init' before 'conda activate'\n"
WARNING = "nets.py:59: FutureWarning: weights_only is off\n"


def output(lines):
    return "wrote a shard\n" * lines


def stamped(lines, seconds_apart):
    moments = (divmod(number * seconds_apart, 60) for number in range(lines))
    return "".join(f"2026-03-01 10:{minute:02}:{second:02} INFO step 7 loss 2.1\n" for minute, second in moments)


def of_another_script(exception):
    return traceback(exception, first="evaluate.py:40:<module>")


def test_a_log_that_was_appended_to_is_answered_for_its_last_run(tmp_path):
    script, log = tmp_path / "train.py", tmp_path / "nohup.out"
    for source in ("import a_package_that_is_missing", "print({}['label'])"):
        script.write_text(source)
        with log.open("a") as file:
            subprocess.run([sys.executable, script], stderr=file)
    answer = ask(log)
    assert (answer["blame"], answer["first_error"]["text"]) == ("job", "KeyError: 'label'")
    assert f"{log} holds several runs; the errors before line 5 are of earlier ones" in answer["evidence"]


@pytest.mark.parametrize(
    ("log", "blame", "text"),
    [
        # A new run.
        (traceback(NO_MODULE) + GAVE_UP + traceback("KeyError: 1") + GAVE_UP, "job", "KeyError"),
        (traceback(NO_MODULE, prefix=RANK) + GAVE_UP + traceback("KeyError: 1", prefix=RANK), "job", "KeyError"),
        (traceback("KeyError: 'a'") + traceback("KeyError: 'b'") + traceback("KeyError: 'c'"), "job", "'c'"),
        (traceback(NO_MODULE) + traceback(NO_FILE), "job", "last.pt"),
        # One run: other ranks, a launcher's next attempt, a chain, the script's next steps, and what a fault leads to.
        (traceback(DISK_FULL) + traceback("KeyError: 1") + REPORT, "environment", "No space"),
        (traceback(DISK_FULL) + REPORT + traceback("KeyError: 1"), "environment", "No space"),
        (traceback(DISK_FULL, prefix="0: ") + traceback("KeyError: 1", prefix="0: "), "environment", "No space"),
        ((traceback(DISK_FULL) + traceback("KeyError: 1")).replace("train.py", "<string>"), "environment", "No space"),
        (
            traceback(DISK_FULL) + "\nDuring handling of the above exception:\n\n" + traceback("KeyError: 1"),
            "environment",
            "No space",
        ),
        (traceback(DISK_FULL) + (GAVE_UP + of_another_script("KeyError: 1")) * 2, "environment", "No space"),
        (traceback(DISK_FULL) + GAVE_UP + traceback(NO_FILE), "environment", "No space"),
        (traceback(DISK_FULL) + traceback("KeyboardInterrupt"), "environment", "No space"),
        (traceback(ECC) + GAVE_UP + traceback("RuntimeError: No CUDA GPUs are available"), "node", "ECC"),
        # Output that was buffered for hours comes after the end.
        (TIME_LIMIT + stamped(6, 600).replace(" 10:", " 08:"), "job", "TIME LIMIT"),
        # A job works on until it is killed.
        (steps(5) + CANCELLED.format("") + stamped(5, 6), "unknown", "CANCELLED"),
        (steps(5) + TIME_LIMIT + stamped(250, 1), "job", "TIME LIMIT"),
        (
            "WARNING The number of required GPUs exceeds the total number of available GPUs.\n"
            + steps(50)
            + TIME_LIMIT,
            "job",
            "TIME LIMIT",
        ),
        # What fails in a process that is being ended, or was logged long before, is not why it ended.
        (
            traceback("KeyboardInterrupt") + traceback("Exception: it is shut", f"{LIBRARY}/a.py:1:f"),
            "unknown",
            "Interrupt",
        ),
        (
            traceback("SignalException: Process 47 got signal: 1")
            + "\nDuring handling of the above exception, another exception occurred:\n\n"
            + traceback("KeyError: 30", first=f"{LIBRARY}/a.py:40:isEnabledFor"),
            "environment",
            "signal: 1",
        ),
        (
            "[E socket.cpp:500] The server socket has failed to listen on any local network address.\n"
            + traceback("KeyError: 'a'")
            + traceback("ValueError: Default process group has not been initialized"),
            "environment",
            "socket",
        ),
        ("ERROR the cache is stale\n" + CANCELLED.format(""), "unknown", "CANCELLED"),
        (
            "libfast.so: cannot open shared object file\n" + output(70) + traceback("KeyError: 1"),
            "environment",
            "libfast",
        ),
        (NO_CONDA + TIME_LIMIT, "job", "TIME LIMIT"),
        (NO_CONDA + WARNING * 2 + traceback(NO_MODULE), "environment", "conda init"),
        (
            "[W 2026-03-01 09:00:00.061 ServerApp] wrote error: 'Forbidden'\n"
            + traceback("tornado.web.HTTPError: HTTP 403: Forbidden", first="train.py:40:_execute")
            + TIME_LIMIT,
            "job",
            "TIME LIMIT",
        ),
        (
            "ERROR Could not load bitsandbytes native library: a.so: cannot open shared object file\n"
            + traceback(
                "OSError: a.so: cannot open shared object file",
                first=f"{LIBRARY}/bitsandbytes/cextension.py:40:<module>",
            )
            + traceback("KeyError: 1"),
            "job",
            "KeyError",
        ),
        # A program that the job started says why the job then fails.
        (
            'Exception in thread "main" java.lang.UnsupportedClassVersionError: Score\n' + traceback("IndexError: 0"),
            "environment",
            "UnsupportedClass",
        ),
        (
            "THCudaCheck FAIL file=THCGeneral.cpp line=54 error=3 : initialization error\n"
            + traceback("RuntimeError: cuda runtime error (3)", f"{LIBRARY}/../multiprocessing/process.py:9:run"),
            "job",
            "runtime error (3)",
        ),
        # A worker's traceback is as final as the exception that quotes it.
        (
            traceback("RuntimeError: Caught OSError in DataLoader worker process 0.")
            + f'Original Traceback (most recent call last):\n  File "data.py", line 3, in read\n{DISK_FULL}\n'
            + steps(9),
            "environment",
            "No space",
        ),
        # A launcher's word that the job failed is not undone by other output.
        ("    Exit Code:    1\n" + output(150), "unknown", "Exit Code"),
        ("gpu1:7:9 [0] NCCL WARN Cuda failure 'x'\n" + output(150), "unknown", "Cuda failure"),
        ("ERROR Training failed, aborting\n" + "wandb: Synced 5 files\n" * 60, "unknown", "Training failed"),
        ("tensor(0.3, device='cuda:0')Terminated\n", "unknown", "Terminated"),
        ("run.sh: line 3: torchrun: command not found\n" + output(60), "environment", "not found"),
    ],
    ids=count(),
)
def test_the_error_that_counts(log, blame, text):
    answer = answer_to(log)
    assert (answer.blame, text in answer.first_error.text) == (blame, True), answer


@pytest.mark.parametrize(
    "log",
    [
        steps(5) + TIME_LIMIT + stamped(300, 10),
        NO_CONDA + WARNING * 2,
        "slurmstepd: error: _cgroup_procs_check: failed on path (null)/cgroup.procs: No such file or directory\n"
        "slurmstepd: error: Cannot write to cgroup.procs for (null)\n",
        "[12:45:56] Final Bellman Error for softQ: 0.309. Epochs: 46\n",
        "A list as an index is deprecated, and will result either in an error or in another value\n",
        "Error processing line 1 of a.pth:\n\n"
        + traceback("AttributeError: no 'loader'", first="/usr/lib/python3.8/site.py:40:addpackage"),
        "INFO Received request 7: prompt: 'Why? " + traceback("KeyError: 1").replace("\n", "\\n") + "'\n" + output(5),
        "mkdir: cannot create directory '/data': Permission denied\n" + output(150),
        "ERROR the cache is stale\n" + output(150),
        "ERROR cannot read a.mid: Permission denied\n" + "Processed 100/300 files\n" * 3,
        traceback(NO_MODULE) + "nohup: ignoring input\n" + steps(5),
        steps(5) + "slurmstepd: error: Exceeded step memory limit at some point.\n",
        "***bus error@trans, scale, orient | AP@0.5\n" + output(5),
        'File "geometry.py", line 76:\n     TypingError: Failed in nopython mode pipeline\n' + steps(5),
        "Label target cells with Na2 51CrO4 Killed cells release chromium\n",
        "ERROR Cannot use FA version 2 is not supported due to FA2 is only supported on devices with compute "
        "capability >= 8\n",
        "1/10000: 4.7s: average_error =  0.87 H_error =  304.73\n",
        "917644 INFO launcher - the profiled application 15 was terminated with exit code = 0\n",
        "sigFpe : Enabling floating point exception trapping (FOAM_SIGFPE).\n" + output(1),
        "slurmstepd: error: Unable to move pid 9 to init root cgroup /sys/fs/cgroup\n",
        "Installed CUDA version 12.2 does not match the version torch was compiled with 12.8 but since the APIs are "
        "compatible, accepting this combination\n",
    ],
    ids=count(),
)
def test_a_healthy_log(log):
    assert answer_to(log).blame == "none"


def test_buffered_output_that_looks_like_the_logs_start_is_no_new_run():
    progress = "training the model, step 1 of 900: loss 2.1\n"
    assert answer_to(progress + traceback("KeyError: 1") + progress * 250).blame == "unknown"


def test_the_exit_code_brings_back_an_error_that_output_followed():
    log = "mkdir: cannot create directory '/data': Permission denied\n" + output(150)
    assert answer_to(log).evidence[0].startswith("the job went on after, at 0.log:1")
    assert answer_to(log, exit_code=1).blame == "environment"


@pytest.mark.parametrize(
    ("log", "blame", "cause"),
    [
        (traceback("ModuleNotFoundError: No module named 'utils.data'"), "job", "the job's own is not on"),
        (traceback("ModuleNotFoundError: No module named 'datasets'"), "environment", "not installed"),
        (
            traceback("ModuleNotFoundError: No module named 'utils'", f"{LIBRARY}/a.py:1:f"),
            "environment",
            "not installed",
        ),
        ("run.sh: line 7: --batch-size: command not found", "job", "argument as a command"),
        ("run.sh: line 2: $'\\r': command not found", "job", "Windows line ends"),
        (NO_CONDA, "environment", "could not load a module"),
        (traceback("RuntimeError: basic_ios::clear: iostream error"), "environment", "full"),
        (traceback("gzip.BadGzipFile: Not a gzipped file (b'<?')", f"{LIBRARY}/a.py:1:f"), "job", "not of the format"),
        (traceback("RuntimeError: context has already been set", f"{LIBRARY}/a.py:1:f"), "job", "start method"),
        (traceback("AssertionError: 4 not less than 3", f"{LIBRARY}/../unittest/case.py:1:fail"), "job", "own code"),
        (traceback("sqlite3.OperationalError: attempt to write a readonly database"), "environment", "refused a call"),
        (traceback("ModuleNotFoundError: No module named 'lib.model._C'"), "environment", "not installed"),
        (
            traceback(
                "AttributeError: 'NoneType' object has no attribute 'cquantize'", f"{LIBRARY}/bitsandbytes/a.py:1:f"
            ),
            "environment",
            "bitsandbytes",
        ),
        (traceback("TypeError: 'ABCMeta' object is not subscriptable"), "environment", "versions"),
        ("run.sh: line 3: torchrun: command not found\n" + WARNING * 2, "environment", "not there"),
        ("run.sh: line 3: ray: command not found\n" + TIME_LIMIT, "environment", "not there"),
        (traceback("AssertionError: ", f"{LIBRARY}/numpy/testing/utils.py:1:assert_equal"), "job", "own code"),
        (
            traceback("OSError: out/best is not a local folder and is not a valid model identifier"),
            "job",
            "nor on the hub",
        ),
        (traceback("huggingface_hub.errors.GatedRepoError: 403 Client Error."), "environment", "no token"),
        (traceback("OSError: Incorrect path_or_model_id: '/m/a/'", f"{LIBRARY}/hub.py:8:f"), "job", "a file that"),
        ("SystemError: Operator relu raises an paddle::memory::allocation::BadAlloc exception.", "job", "GPU memory"),
        ("ValueError: (InvalidArgument) TCP receive error. Details: Success.", "unknown", "another process"),
        ("MisconfigurationException: You requested GPUs: [0]\n But your machine only has: []", "environment", "no GPU"),
        ("MisconfigurationException: You requested GPUs: [1]\n But your machine only has: [0]", "job", "names a GPU"),
        (
            traceback("RuntimeError: Unknown error -1", f"{LIBRARY}/torch/serialization.py:2:_save"),
            "environment",
            "full",
        ),
        (traceback("OSError: [Errno 9] Bad file descriptor"), "job", "under nohup"),
        (
            traceback("UsageError: Error communicating with wandb process", f"{LIBRARY}/a.py:1:f"),
            "environment",
            "server",
        ),
        ("svm: reader.cpp:31: void read(): Assertion `input.is_open()' failed.", "job", "could not open"),
        ("run.sh: line 34: syntax error: unexpected end of file", "job", "script has a mistake"),
        ("a.cpp:59:35: error: 'n' was not declared in this scope\n" + output(80), "unknown", "compiler refused"),
        (
            "Error: Runtime compute cap 75 is not compatible with compile time compute cap 80",
            "environment",
            "architecture",
        ),
        (
            "Unable to initialize shared memory key '/a' to requested size. Error: No such file",
            "environment",
            "/dev/shm",
        ),
        ("Target 1 is out of bounds.", "job", "label"),
        (
            steps(5)
            + "[2026-03-01 10:00:00,690] [INFO] [launch.py:324:sigkill_handler] Main process received SIGINT, exiting",
            "unknown",
            "interrupted",
        ),
        (traceback("EOFError: EOF when reading a line"), "job", "asks a question"),
        (traceback("ImportError: attempted relative import with no known parent package"), "job", "started as a"),
        (traceback('ValueError: Unknown model architecture "s3d"'), "job", "own code"),
        (traceback("MemoryError:") + "Out of memory error on GPU 1. Cannot allocate 4.8GB memory", "job", "GPU memory"),
        ("FatalError: `Termination signal` is detected by the operating system.", "unknown", "told to end"),
        ("Error from slot1@gpu1: Job has gone over cgroup memory limit of 4016 megabytes.", "job", "host memory"),
        ("RuntimeError: Ran out of memory in memory space hbm. Exceeded hbm capacity by 6G.", "job", "ran out of"),
        ("E0729 22:37:07.9 2 pybind.cc:2330] Invalid CUDAPlace(1), must inside [0, 1)", "job", "names a GPU"),
        (
            "Feature not implemented:\nwebsite at https://manual.gromacs.org/current/user-guide/run-time-errors.html",
            "unknown",
            "GROMACS",
        ),
        (traceback("bdb.BdbQuit", f"{LIBRARY}/../bdb.py:8:dispatch_line"), "job", "breakpoint"),
        ("# Out of bounds values : 4 FAILED", "unknown", "wrong values"),
        ("/run/exec: 9: exec: --nv: not found\n", "environment", "not there"),
        ("[mpiexec@a] match_arg (args.c:163): unrecognized argument allow-run-as-root", "environment", "MPICH"),
        ('Thread 1 "python3" received signal SIGBUS, Bus error.', "unknown", "bus error"),
        (
            "slurmstepd: error: Exceeded step memory limit at some point.\nrun.sh: line 2: 71 Killed",
            "job",
            "host memory",
        ),
        (
            steps(3) + traceback("RuntimeError: DataLoader worker (pid 4) is killed by signal: Terminated. "),
            "unknown",
            "told to end",
        ),
        (
            "WARNING The number of required GPUs exceeds the total number of available GPUs.\n" + TIME_LIMIT,
            "job",
            "more GPUs",
        ),
        (
            "CalledProcessError: Command '['C:\\\\bin\\\\gcc.EXE', 'main.c']' returned non-zero exit status 1.",
            "environment",
            "a compiler",
        ),
        (
            traceback("torch.OutOfMemoryError: Caught OutOfMemoryError in replica 0 on device 0.")
            + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
            "44.53 GiB of which 50.00 MiB is free. Including non-PyTorch memory, this process has 1.36 GiB in use.",
            "environment",
            "another process",
        ),
        (
            traceback(
                "HFValidationError: Repo id must be in the form 'repo_name': '/m/a'", f"{LIBRARY}/hub.py:8:check"
            ),
            "job",
            "a file that the job names",
        ),
        (traceback("ImportError: cannot import name 'a' from 'src.nets' (/srv/app/src/nets.py)"), "job", "own module"),
        (traceback(f"ImportError: cannot import name 'a' from 'nets' ({LIBRARY}/nets.py)"), "environment", "versions"),
        ("009 (112.000.000) 2023-02-02 08:40:54 Job was aborted.", "unknown", "cancelled"),
        (
            "ERROR ABORT!!! Out of all 8 trainers, the trainer process with rank=[0] was aborted.",
            "unknown",
            "a process failed",
        ),
        ("train.py: error: unrecognized arguments: --local-rank=0", "environment", "launcher"),
        (
            traceback("ray.exceptions.RayTaskError(ActorUnavailableError): ray::Runner.run()")
            + "(raylet) A worker died or was killed. (3) the worker crashed unexpectedly due to SIGSEGV",
            "unknown",
            "worker process died",
        ),
        (
            traceback("errors.NotFoundError: 2 root error(s) found.", f"{LIBRARY}/execute.py:5:quick_execute")
            + "  (0) Not found:  coco/7.jpg; No such file or directory\n",
            "job",
            "a file that the job names",
        ),
        (
            traceback(
                "TypeError: Net.forward() got an unexpected keyword argument 'mask'",
                f"{LIBRARY}/accelerate/utils/operations.py:8:forward",
                f"{LIBRARY}/torch/amp/autocast_mode.py:4:decorate_autocast",
            ),
            "job",
            "arguments that it does not take",
        ),
        (
            traceback("TypeError: forward() got an unexpected keyword argument 'mask'", f"{LIBRARY}/trl/a.py:8:step"),
            "environment",
            "versions",
        ),
        (
            traceback(
                "AttributeError: 'builtin_function_or_method' object has no attribute 'a'", f"{LIBRARY}/a.py:8:forward"
            ),
            "job",
            "refused",
        ),
        (
            "RuntimeError: Gloo connectFullMesh failed: Connection refused, remote=[127.0.0.1]:9",
            "environment",
            "loopback",
        ),
    ],
    ids=count(),
)
def test_the_cause(log, blame, cause):
    answer = answer_to(log)
    assert (answer.blame, cause in answer.cause) == (blame, True), answer


def test_an_error_is_found_in_the_middle_of_many_long_lines():
    def answers(numbers):
        return "".join(
            f"{'ab' * (number % 500)} {'c' * (number // 500)} an error {'of prose ' * 400}\n" for number in numbers
        )

    answer = answer_to(answers(range(1600)) + traceback(ECC) + answers(range(1600, 2200)), exit_code=1)
    assert (answer.blame, answer.first_error.line) == ("node", 1604)


@pytest.mark.parametrize("why", [" DUE TO NODE FAILURE", " DUE TO PREEMPTION", " DUE TO JOB REQUEUE"])
@pytest.mark.parametrize(
    "work", ["Resuming from last.pt\n", steps(300), stamped(9, 1).replace(" 10:", " 11:")], ids=range(3)
)
def test_a_job_that_was_requeued_is_answered_for_its_last_attempt(why, work):
    ended = stamped(9, 1).replace(" 10:", " 09:") + CANCELLED.format(why)
    assert answer_to(ended + work + "Training complete\n").blame == "none"
    assert answer_to(ended + work + traceback("KeyError: 1")).blame == "job"
    assert "ECC" in answer_to(ended + work + traceback(ECC)).first_error.text
    for ending in (stamped(9, 1), steps(5) + "Training finished.\n", steps(5) + traceback("ValueError: closed")):
        assert why in answer_to(ended + ending).first_error.text


def test_a_job_that_works_on_as_it_is_preempted_has_not_been_requeued_in_any_time_zone():
    ahead = stamped(9, 1).replace(" 10:", " 12:")
    assert answer_to(ahead + CANCELLED.format(" DUE TO PREEMPTION") + ahead).blame == "environment"


def test_the_error_of_a_restarted_attempt_counts_though_its_output_follows_it():
    failed = "E0301 10:31:00.000000 7 api.py:869] failed (exitcode: 1) local_rank: 1 (pid: 9) of binary: python\n"
    attempts = (traceback(error) + steps(9) + failed for error in ("KeyError: 1", DISK_FULL))
    assert answer_to("".join(attempts) + GAVE_UP).first_error.text == DISK_FULL


def test_a_launchers_report_shows_that_much_output_after_an_exception_was_buffered():
    assert answer_to(traceback(ECC) + steps(300) + REPORT).blame == "node"


@pytest.mark.parametrize(
    ("log", "blame"),
    [
        (f"Skipping batch: {ECC}\n" * 3 + traceback("ZeroDivisionError: division by zero"), "node"),
        (f"WARNING retrying: {ECC[14:]}\n" + traceback("RuntimeError: too many failed steps"), "node"),
        (traceback("KeyError: 1", prefix="[rank0]: ") + traceback(ECC, prefix="[rank3]: "), "node"),
        (f"WARNING retrying: {ECC[14:]}\n" + steps(9) + traceback("KeyError: 1"), "job"),
        (f"INFO prompt: what is {ECC[14:]}\n" + traceback("KeyError: 1"), "job"),
        (
            traceback("RuntimeError: CUDA error: unspecified launch failure") + "Remapping Failure Occurred : Yes",
            "node",
        ),
    ],
    ids=range(6),
)
def test_faulty_gpu_memory_is_the_cause_of_whatever_fails_next(log, blame):
    assert answer_to(steps(5) + log).blame == blame


def test_an_exception_in_a_finalizer_is_no_failure():
    ignored = traceback("AttributeError: 'NoneType' object has no attribute 'io'", first="env.py:7:__del__")
    assert answer_to(f"Exception ignored in: <function Env.__del__>\n{ignored}").blame == "none"


def test_text_that_a_library_cannot_encode_is_the_jobs_input():
    error = "UnicodeEncodeError: 'utf-8' codec can't encode characters in position 1-12: surrogates not allowed"
    assert answer_to(traceback(error, f"{LIBRARY}/words.py:7:split")).blame == "job"


def test_a_syntax_error_may_also_be_of_a_python_that_is_too_old():
    answer = answer_to(traceback("SyntaxError: invalid syntax"))
    assert (answer.blame, "older than the code" in answer.cause) == ("job", True)

"""What single errors mean."""

import re

import pytest
from rig.why import LIBRARY, WATCHDOG, answer_to, steps, subjects, traceback

from preflight import Cause, JobError, JobErrors
from preflight.cli.commands.explain import explain
from preflight.plugin.job_errors import ERROR_ROLES, problems_in
from preflight.state.counters import Counters

OUT_OF_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.11 GiB "
    "of "
    "which 1.02 GiB is free. {} Of the allocated memory {} GiB is allocated by PyTorch, and 1.10 GiB is reserved by "
    "PyTorch but unallocated."
)
NO_ANSWER = (
    "gpu3:811:902 [2] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion from peer 10.0.0.4<4021> with error 12"
)

GO_STACK = (
    "\n\ngoroutine 1 [running]:\npanic(0x9b18, 0xc820)\n\t/usr/lib/go/src/runtime/panic.go:481 +0x3e6\n"
    "solver/{}(0x2, 0x0)\n\t/src/solver/gpu.go:17 +0x19b\nmain.main()\n\t/src/solver/main.go:31 +0x5c\n"
)
CRASH = (
    "Fatal Python error: Segmentation fault\n\nThread 0x00007f01 (most recent call first):\n{}\n\n"
    "Current thread 0x00007f02 (most recent call first):\n{}\n"
    '  File "train.py", line 3 in <module>\n'
)
IMPORTING = '  File "<frozen importlib._bootstrap_external>", line 1176 in create_module'
WORKING = '  File "model.py", line 12 in step'


def in_library(exception):
    return traceback(exception, f"{LIBRARY}/mesher/run.py:7:fit")


ERRORS = {
    "node": [
        "CUDA error: uncorrectable ECC\nerror encountered",
        "panic: CUDA_ERROR_UNKNOWN" + GO_STACK.format("cu.CtxCreate"),
        "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x7f00. Reason: SRAM ECC failure.",
        "Failed to initialize NVML: Unknown Error\nNVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "XidCriticalError: Xid=79 on Device=GPU-1; marking device as unhealthy.",
        "RuntimeError: synStatus 17 [Device reset].",
        "NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=python3, Ch 00000001 caused by previous Xid 149",
        "CUDA-capable device(s) is/are busy or unavailable\nNVRM: Assertion failed: [NV_ERR_RESET_REQUIRED]",
        "a.service: Main process exited, code=exited, status=1/FAILURE\nNVRM: API mismatch: client\n" + "more\n" * 3,
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error",
        "Failed to initialize NVML: Driver/library version mismatch",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
        "NVRM: Xid (PCI:0000:3b:00): 119, pid=7, name=python, Timeout after 6s of waiting for RPC response",
        "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 401",
        "HW Exception by GPU node-4 (Agent handle: 0x55d0) reason :GPU Hang",
        "srun: error: Node failure on gpu07",
        "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown",
        "NCCL WARN NET/IB : Got async event : port error",
        steps(3) + NO_ANSWER,
        steps(3) + "  what():  CUDA error: unknown error",
        traceback("RuntimeError: cuda runtime error (30) : unknown error", f"{LIBRARY}/torch/cuda.py:7:_lazy_init"),
        # CUDA's errors in the words of other programs.
        "cuInit err: 999",
        "CudaAPIError: [802] Call to cuInit results in UNKNOWN_CUDA_ERROR",
        "solver: failed to initialize CUDA: unknown error",
        "a.py:7: UserWarning: CUDA initialization: Error 802: system not yet initialized\n  return count() > 0\nFalse",
        # A fault accounts for what calls then return.
        "RuntimeError: CUBLAS_STATUS_NOT_INITIALIZED\nRuntimeError: CUDA error: uncorrectable ECC error encountered",
        "DistBackendError: NCCL error in: a.hpp:7, unhandled system error\n"
        "nvmlInit() failed: Driver/library version mismatch",
        "gpu1:7:9 [0] transport/nvls.cc:158 NCCL WARN Cuda failure 1 'invalid argument'",
        "[ 950.8] amdgpu 0000:c5:00.0: amdgpu: MES might be in unrecoverable state, issue a GPU reset",
        "pcieport 0000:00:03.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer",
    ],
    "environment": [
        "AttributeError: 'DeepSpeedCPULion' object has no attribute 'ds_opt_lion'",
        "NCCL operation ncclCommInitRank(&comm, n, id, rank) failed: unhandled cuda error",
        "Caught signal 11 (Segmentation fault)\n 0 0x14cc75 memcpy()  :0\n 1 0x3ea99 ucp_dt_pack()  dt.c:120",
        "Error: the runner has terminated: exit status 127",
        "srun: error: Task launch for StepId=7.0 failed on node gpu01: Unable to satisfy cpu bind request",
        "slurmstepd: error: pyxis: it gave up\nsrun: error: gpu01: task 0: Exited with exit code 1",
        "ncclInternalError: Internal check failed.",
        "Fatal error:\nthe mesher was built without threads",
        in_library("RuntimeError: the mesher's plugin gave up"),
        in_library(
            "RuntimeError: backend raised:\nCalledProcessError: Command '['gcc']' returned non-zero exit status 1"
        ),
        "Unable to determine the device handle for GPU0000:3B:00.0: Insufficient Permissions",
        CRASH.format(WORKING, IMPORTING),
        "[gpu1:7] Signal: Segmentation fault (11)\n[gpu1:7] [ 0] /lib/libmpi.so.40(ompi_mpi_init+0x6c)[0x7f01]",
        "RuntimeError: Unable to initialize backend 'rocm': no devices",
        "NCCL WARN No algorithm/protocol available for function AllReduce with datatype ncclFloat32.",
        in_library("AssertionError: the mesher only supports CUDA 11.0 or higher"),
        OUT_OF_MEMORY.format("Including non-PyTorch memory, this process has 6.00 GiB memory in use.", "4.40"),
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12",
        "python: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by /opt/x.so)",
        "RuntimeError: DataLoader worker (pid 47) is killed by signal: Bus error.",
        "RuntimeError: DataLoader worker (pid 47) is killed by signal: Bus\nerror. It is possible that",
        "torch.distributed.DistNetworkError: The server socket has failed to listen. port: 29500, name: EADDRINUSE",
        "OSError: [Errno 122] Disk quota exceeded",
        "gpu1:7:9 [0] misc/ibvwrap.cc:278 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory",
        "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: Illegal seek",
        "RuntimeError: synStatus=8 [Device not found] Device acquire failed.",
        "There are not enough slots available in the system to satisfy the 8",
        "A requested component was not found, or was unable to be opened.  This",
        'docker: Error response from daemon: could not select device driver "" with capabilities: [[gpu]].',
        "jaxlib.xla_extension.XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed.",
        "RuntimeError: Unknown backend gpu",
        "[gpu1:7] Local abort before MPI_INIT completed completed successfully, but am not able to aggregate",
        "AssertionError: this script needs a GPU, but CUDA is not available",
        "CUDA error: operation not supported",
        "CUDA error: invalid device function",
        traceback("ModuleNotFoundError: No module named 'flash_attn'"),
        traceback("TypeError: f() got an unexpected keyword argument 'x'", f"{LIBRARY}/trainer/run.py:7:fit"),
        traceback("ValueError: unheard of", f"{LIBRARY}/kernels/__init__.py:3:<module>"),
        # In no table: by their words, or by where they were raised.
        in_library("ValueError: the version of the mesher is not compatible, please use a newer one"),
        in_library("RuntimeError: the mesher was built without threads"),
        in_library("RuntimeError: backend='inductor' raised:\nImportError: cannot import name 'key'"),
        traceback("IndexError: list index out of range", f"{LIBRARY}/torch/utils/cpp_extension.py:7:arch_flags"),
        traceback("KeyError: 'SLURM_PROCID'"),
        "CalledProcessError: Command '['/usr/bin/gcc', 'main.c']' returned non-zero exit status 1.",
        "run.sh: line 9: /opt/env/bin/activate: No such file or directory",
        "mesher: error: could not find the CUDA toolkit\n" + " at a frame\n" * 20,
        # Before any work.
        "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:825, unhandled system error",
        "RuntimeError: [gloo/transport/tcp/pair.cc:799] connect [10.0.0.1]:4711: Connection refused",
        "OFI endpoint open failed (ofi_init.c:982:create_vni_context:Cannot allocate memory)",
    ],
    "job": [
        "mesher.errors.InvalidCell: index 7 is out of range",
        "MeshError: Check failed: assign(a, b): expected [7,3], got [8,3]",
        "GGML_ASSERT: llama.cpp:7: n_tokens <= n_batch",
        "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory",
        "panic: runtime error: invalid memory address or nil pointer dereference" + GO_STACK.format("mesh.Read"),
        # Lines that were joined on their way to the log.
        "RuntimeError: CUDA error: device-side assert triggered CUDA kernel errors might be asynchronously reported",
        traceback("KeyError: 'label'", "data.py:3:read").replace("\n", " "),
        traceback("KeyError: 'label'", "data.py:3:read").replace("\n", "#012"),
        traceback("RuntimeError: the mesher gave up", "model.py:3:forward", f"{LIBRARY}/mesher/run.py:7:fit"),
        in_library("AttributeError: 'DistributedDataParallel' object has no attribute 'generate'"),
        "NCCL WARN NET/Socket : peer 10.0.0.1<4021> message truncated : receiving 2048 bytes instead of 1024.",
        steps(3) + "step 4, loss = nan\nstep 5, loss = nan",
        steps(3) + "2026-03-01 10:00:00.1: W kernel.cc:7] OOM when allocating tensor with shape[2]\n"
        f'Traceback (most recent call last):\n  File "{LIBRARY}/session.py", line 7, in _do_call\n    return fn()\n'
        "ResourceExhaustedError: OOM when allocating tensor with shape[2]",
        OUT_OF_MEMORY.format("Including non-PyTorch memory, this process has 78.00 GiB memory in use.", "75.10"),
        # In a container, torch takes its own process for another.
        OUT_OF_MEMORY.format("Process 4711 has 78.00 GiB memory in use.", "75.10"),
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9663676416 bytes.",
        "RuntimeError: [Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::56836702208",
        "RuntimeError: CUDA error: device-side assert triggered",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "ncclInvalidUsage: invalid usage\nLast error:\nDuplicate GPU detected : rank 0 and rank 1 both on CUDA device "
        "1a000",
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.",
        "slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***",
        "      Reason:       OOMKilled",
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
        "train.py: error: unrecognized arguments: --epoch 3",
        traceback("ZeroDivisionError: division by zero", "model.py:12:step"),
        traceback("data.BadShard: shard 7 is empty", "data.py:3:read"),
        traceback("ValueError: the batch must not be empty", f"{LIBRARY}/trainer/run.py:7:fit"),
        traceback("TypeError: step() got an unexpected keyword argument 'x'", "model.py:12:fit"),
        in_library("RuntimeError: 1D target tensor expected"),
        in_library("FileNotFoundError: [Errno 2] No such file or directory: 'checkpoint'"),
        traceback("cv2.error: (-215:Assertion failed) !ssize.empty() in function 'resize'"),
        traceback(
            "RuntimeError: CUDA error: initialization error", f"{LIBRARY}/worker.py:7:_worker_loop", "a.py:3:read"
        ),
        "thread 'main' panicked at src/main.rs:4:5:\nindex out of bounds: the len is 3",
    ],
    "unknown": [
        "4711   train   gpu   FAILED   1:0",
        "solver  stage  two  aborted",
        "task   3   gpu01   error",
        "solver   step   three   failed: see above",
        "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`",
        steps(3) + "ncclInternalError: Internal check failed.",
        "==== backtrace ====\n" + " 0  /lib/libmesh.so(refine+0x25b) [0x7f01]\n" * 9,
        "Program exited with code 3.",
        "panic: CUDA_ERROR_UNKNOWN" + GO_STACK.format("cu.LaunchKernel"),
        CRASH.format(IMPORTING, WORKING),
        "NVRM: Xid (PCI:0000:3b:00): 145, RLW_SRC_TRACK Nonfatal XC0 i0 Link 00",
        in_library("RuntimeError: the mesher gave up"),
        in_library("TypeError: 'NoneType' object is not iterable"),
        steps(3) + "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        steps(3) + "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:825, unhandled system error",
        steps(3) + "mesher: fatal error: it gave up\n" + " at a frame\n" * 20,
        "the fast kernels are not installed\n" + "loading\n" * 5 + "Segmentation fault",
        "srun: error: gpu01: task 3: Bus error",
        "RuntimeError: CUDA error: initialization error",
        WATCHDOG.format(0),
        "run.sh: line 4: 4711 Killed                  python train.py",
        "E0301 10:00:00.000000 7 api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 9) of binary: python",
        "srun: error: gpu01: task 3: Segmentation fault (core dumped)",
        "RuntimeError: CUDA error: unspecified launch failure",
        "RuntimeError: CUDA error: a state that no release has had",
        "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4711",
        "OSError: [Errno 5] Input/output error",
        "ncclSystemError: System call (socket, malloc, munmap, etc) failed.",
        traceback("RuntimeError: CUDA error: out of memory", f"{LIBRARY}/torch/cuda.py:7:set_device"),
        # These look like the node's fault, and need not be.
        "No devices were found\nError: Process completed with exit code 6.",
        "srun: error: Task launch for StepId=7.0 failed on node gpu01: Slurmd could not connect IO",
        steps(3) + "NCCL WARN NET/IB: Got completion from peer 10.0.0.4 with status=IBV_WC_RNR_RETRY_EXC_ERR(13)",
        steps(3) + "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 5. Error: 13 (Unresponsive remote)",
        NO_ANSWER,
        "2026-03-01 10:00:00 ERROR the flux capacitor is not charged",
        "solver: failed in phase two",
        "panic: the grid is empty\n" + "main.go:7 +0x1\n" * 9,
        "",
    ],
    "none": [
        "#    size     count    type     time   busbw  error\n        8         2   float     6.91    0.00  0e+00",
        "| epoch | loss | top1 error | time |\n| 1 | 0.7 | 31 | 9 |",
        "No GPU found, using the CPU\nhello",
        "model.fit(...)",
        "helper exited with code 1, restarting\n" + "ready\n" * 4,
        "[W socket.cpp:426] [c10d] The server socket has failed to listen on [::]:29500 (errno: 97)",
        "==== backtrace ====\n" + " 0  /lib/libmesh.so(refine+0x25b) [0x7f01]\n" * 9 + steps(3),
        "sklearn.exceptions.ConvergenceWarning: the solver did not converge\nhello",
        "trainer exited with code 0",
        "Error:\n0.25 on the plugin's samples\n" + steps(3),
        "INFO:jax._src.xla_bridge:Unable to initialize backend 'rocm': NOT_FOUND: no such platform\nhello",
        "step 0, loss: nan\n" + steps(3),
        steps(3) + "step 4, loss 0.2, val_loss nan",
        "E0301 10:00:00.1 7 cuda_dnn.cc:8310] Unable to register cuDNN factory: one has already been registered",
        "gpu1:7:7 [0] NCCL INFO NET/IB : No device found.\ngpu1:7:7 [0] NCCL INFO Using network Socket",
        "I0301 10:00:00.1 7 xla_bridge.py:895] Unable to initialize backend 'tpu': libtpu.so: cannot open shared "
        "object file",
        "/usr/bin/ld: cannot find -laio: No such file or directory\ncollect2: error: ld returned 1 exit status",
        "NVRM: Xid (PCI:0000:3b:00): 13, Graphics Exception\n" + steps(3),
        "val_error=0.031 mean error: 0.2\n12 passed, 0 failed",
        "        OOMKilled: false",
        "W: Download is performed unsandboxed as root (13: Permission denied)\nfetched\nunpacked",
        "NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory. Proceeding without NVLS support.",
        "[gpu1:7] mca_base_component_repository_open: libpsm2.so.2: cannot open shared object file (ignored)",
        "INFO: --timeout 600, SIGTERM handler installed, out of memory retries 3",
        "fatal: not a git repository\n42",
        "the fast kernels are not installed\nhello",
        "error: could not lock the cache\n" + steps(3),
        steps(3) + "relative error 1e-7\nMean Absolute Error: 12\n" + "saved\n" * 4,
        "pcieport 0000:00:03.0: PCIe Bus Error: severity=Corrected, type=Data Link Layer",
        "cudaDeviceGetAttribute returned 214016",
    ],
}


@pytest.mark.parametrize("blame", ERRORS)
def test_the_blame(blame):
    assert {text: found for text in ERRORS[blame] if (found := answer_to(text).blame) != blame} == {}


def test_an_unknown_has_its_causes_in_order_and_one_command():
    answer = answer_to(WATCHDOG.format(0))
    assert re.search(r"\(1\) one rank was busy.*\(3\) a network link failed \[node\]", answer.cause)
    assert (answer.action, "--fleet URL" in answer.fix) == ("inspect", True)


def test_an_exception_in_no_table_gets_its_place():
    answer = answer_to(traceback("ValueError: no", "model.py:12:step", f"{LIBRARY}/torch/nn/a.py:7:forward"))
    assert answer.evidence == [f"raised at {LIBRARY}/torch/nn/a.py:7 in forward, below model.py:12 in step"]


@pytest.mark.parametrize(
    ("log", "place"),
    [
        (
            "panic: the grid is empty" + GO_STACK.format("mesh.Read"),
            "/src/solver/gpu.go:17 in solver/mesh.Read",
        ),
        (CRASH.format(IMPORTING, WORKING), "model.py:12 in step"),
        (
            "  what():  CUDA error: misaligned address\nException raised from check at a.cpp:44:\n"
            "frame #0: c10::Error::Error(c10::SourceLocation) + 0x57 (0x7f01 in /lib/libc10.so)\n"
            "frame #1: mesh::refine(int) + 0x12 (0x7f02 in /lib/libmesh.so)\n",
            "/lib/libmesh.so in mesh::refine",
        ),
        (
            "F0301 10:00:00.1 7 a.cc:7] Check failed: cells\n*** Check failure stack trace: ***\n"
            "    @     0x7f01  google::LogMessage::Fail()\n    @     0x7f02  mesh::refine()\n",
            "mesh::refine",
        ),
        (
            'Thread 1 "solver" received signal SIGSEGV, Segmentation fault.\n#0  0x7f01 in refine (n=3) at mesh.c:7\n',
            "mesh.c:7 in refine",
        ),
    ],
    ids=["Go", "faulthandler", "torch", "glog", "gdb"],
)
def test_the_stack_after_an_error_gives_its_place(log, place):
    assert answer_to(log).evidence[0] == f"raised at {place}"


def test_the_rows_are_valid_and_name_only_what_exists():
    registry, table = subjects()
    assert list(problems_in(registry.extensions.of(object))) == []
    ids = [row.id for row in table.rows]
    assert len(ids) == len(set(ids))
    assert {name for row in table.rows for name in (*row.explains, *row.undoes)} - set(ids) == {"*"}
    counters = {f"counters.{rule.name}" for each in registry.extensions.of(Counters) for rule in each.rules}
    known = {*registry.faults, *registry.measures, *counters, "oom-kill", "gpu.held", "node.rebooted"}
    assert {name for row in table.rows for cause in row.causes for name in cause.signs} - known == set()


def test_every_text_of_an_error_is_found_in_a_long_log():
    _, table = subjects()
    plain = [row for row in table.rows if row.role in ERROR_ROLES and not (row.when or row.phase)]
    lost = [
        text
        for row in plain
        for text in row.texts
        if not any(each.role in ERROR_ROLES for each in table.matching(text))
    ]
    assert lost == []
    for row in plain[::25]:
        if row.texts:
            answer = answer_to("a line\n" * 1800 + f"{row.texts[0]}\n" + "a line\n" * 1800, exit_code=1)
            assert answer.first_error.line == 1801, row.id


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA out of memory", r"likely +the job needs more GPU memory.*or +another process holds.*gpu\.busy"),
        ("Watchdog caught collective operation timeout", r"only waited.*one rank was busy.*network link.*to tell"),
        ("the provided PTX was compiled with an unsupported toolchain", r"cause +the driver is older.*have the driver"),
        ("undefined symbol: __nvJitLinkComplete_12_4", r"an older CUDA or NCCL library.*python\.library-shadowed"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error", r"/dev/shm is too small.*shm\.small"),
        ("failed to bind to [::]:29500 (errno: 98 - Address already in use)", r"another process listens.*master-port"),
        ("port 29500 in use", r"another process listens"),
        ("out of memory", r"likely +the job ran out of memory.*another process holds"),
        ("137", r"SIGKILL"),
        ("illegal memory access", r"likely +a kernel read or wrote out of bounds"),
        ("Unable to register cuDNN factory", r"harmless"),
    ],
)
def test_explain_gives_the_possible_causes(message, expected):
    assert re.search(expected, explain(message, subjects()[0]), re.DOTALL)


def test_a_row_may_give_its_phase_and_its_process_by_flags():
    broken = Cause("node", "the licence dongle is broken", "replace it")
    rows = JobErrors(
        "a plug-in",
        JobError("late", "dongle lost", broken, once_running=True),
        JobError("placed", "dongle mute", broken, in_functions=("plug",)),
        JobError("state", "dongle absent", broken, is_state=True),
        JobError("end", "solver stopped", Cause("job", "it stopped", "rerun it"), ends_job=True),
        JobError("mute", "solver quits", role="death", meaning="it quit", gave_up=True),
    )
    expected = {
        "dongle lost": "none",
        steps(3) + "dongle lost": "node",
        traceback("OSError: dongle mute", "a.py:1:plug"): "node",
        traceback("KeyError: dongle mute", "a.py:1:read"): "job",
        "dongle absent\n" + traceback("ModuleNotFoundError: No module named 'a'"): "environment",
        "solver stopped\n" + steps(9) + "Training completed": "job",
        "failed to allocate a buffer\nsolver quits": "job",
    }
    assert {log: answer_to(log, more=[rows]).blame for log in expected} == expected


def test_no_row_takes_the_text_of_another():
    _, table = subjects()
    found = {(row, text): table.matching(text) for row in table.rows for text in row.texts}
    assert [(row.id, text, rows[0].id) for (row, text), rows in found.items() if row in rows[1:] and row.causes] == []

"""What the rows of the table of errors have in common."""

from __future__ import annotations

from preflight import Action, Cause


def job(text: str, fix: str, *signs: str) -> Cause:
    return Cause("job", text, fix, signs)


def environment(text: str, fix: str, *signs: str, action: Action | None = None) -> Cause:
    return Cause("environment", text, fix, signs, action)


def node(text: str, fix: str, *signs: str, action: Action | None = None) -> Cause:
    return Cause("node", text, fix, signs, action)


ASK_THE_NODES = "run preflight why with the logs of all ranks and --fleet URL, or with --here on each node"
RERUN_ELSEWHERE = "rerun the job on another node, and have this one drained and checked with preflight --node"
SHOW_CONFLICTS = "preflight -v, in the job's environment, shows which packages and libraries disagree"

GPU_FAILED = node(
    "a GPU or its driver failed",
    RERUN_ELSEWHERE,
    "gpus",
    *("counters.gpu.ecc_uncorrected", "counters.gpu.nvlink_failed_recoveries", "counters.pcie.aer_fatal"),
    action="inspect",
)
LINK_FAILED = node(
    "a network link failed",
    "rerun the job without that node, and have the port, its cable and the switch inspected",
    *("ib.port-flapping", "ib.port-lost", "ib.port-down", "ib.fabric-down", "ib.port-errors"),
    *("net.adapter-failed", "net.adapter-lost", "net.link-lost", "net.link-flapping", "net.queue-timeout"),
    *("counters.rdma.link_downed", "counters.rdma.carrier_down", "counters.net.carrier_down"),
    action="inspect",
)
MEMORY_FIX = (
    "ask for more memory (--mem, the pod's limit), or use less: fewer DataLoader workers, less data held at once"
)
KILLED_FOR_MEMORY = job(
    "the kernel killed a process because the job ran out of host memory", MEMORY_FIX, "oom-kill", "memory.oom-kill"
)
SHM_TOO_SMALL = environment(
    "/dev/shm is too small, or full",
    "enlarge it: docker run --shm-size=16g or --ipc=host; in a pod, mount an emptyDir with medium: Memory there",
    *("shm.small", "shm.full"),
)
BAD_HOST_MEMORY = node(
    "the node's memory or CPU is faulty",
    RERUN_ELSEWHERE,
    *("memory.uncorrectable", "cpu.machine-check", "counters.memory.uncorrectable_errors"),
    action="inspect",
)
GPU_TAKEN = environment(
    "another process holds the GPU's memory",
    "end what nvidia-smi or rocm-smi lists on the host, or choose a free GPU; preflight -r gpu.idle checks that first",
    "gpu.held",
    action="rerun",
)
TOO_LARGE = job(
    "the job needs more GPU memory than the GPU has",
    "lower the batch size or the sequence length; or use activation checkpointing, a lower precision, or sharding",
)
LIBRARY_MISMATCH = environment(
    "the GPU libraries that were loaded do not fit each other, the framework or this GPU",
    f"unset LD_LIBRARY_PATH, so that the wheels' own libraries load, or install a newer build; {SHOW_CONFLICTS}",
    *("python.library-shadowed", "python.library-doubled", "python.library-off-pin", "python.cuda-mixed"),
    "torch.no-kernel",
)
BAD_INDEX = job(
    "a kernel read or wrote out of bounds, as after an index or a label that is out of range",
    "rerun with CUDA_LAUNCH_BLOCKING=1 (AMD_SERIALIZE_KERNEL=3 on ROCm), so that the traceback names the kernel",
)
NOT_INSTALLED = environment(
    "a package that the job imports is not installed in this Python",
    "install it there, or start the job with the Python that has it; for the job's own modules, check PYTHONPATH",
)
PEER_DIED = job("another rank failed first", "read that rank's log")
OWN_CODE = job("the job's own code raised an exception", "correct the code or its input, at the place shown")
#: The rows for a job that finds no GPU, and for a collective that hangs.
NO_GPU = ("gpu.none", "gpu.none-by-the-job")
#: The rows for what any call can return once a GPU has failed.
AFTER_GPU_FAULT = (
    *("gpu.illegal-access", "gpu.launch-failure", "gpu.failed", "cuda.unknown", "cuda.busy", "cuda.launch-timeout"),
    *(
        "cublas.init",
        "cublas.failed",
        "cudnn.init",
        "cudnn.failed",
        "cuda.first-kernel",
        "nccl.cuda",
        "rocm.memory-fault",
        "cuda.access-lost",
        "gpu.ordinal",
        "gpu.too-few",
    ),
)
HANGS = ("collective.timeout", "rendezvous.timeout")


def by_number(*codes: int) -> list[str]:
    """Returns the ways in which programs print these CUDA errors without their names."""
    starts = ("error", "driver error", "runtime error", "failure", "error code", "API error")
    return [
        text for code in codes for text in (*(f"CUDA {start} {code}" for start in starts), f"cudaSuccess {code} vs")
    ]

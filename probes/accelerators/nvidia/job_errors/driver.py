"""The errors of NVIDIA's driver and of the CUDA runtime, but for those that tell of the hardware."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ....common._blame import GPU_FAILED, NO_GPU, TOO_LARGE, by_number, environment, job, node

_CHECK = "preflight -r torch.cuda, where the job runs, names the exact cause"
#: The errors that a job gets when CUDA cannot start, whatever the reason.
FAILED_STARTS = (*NO_GPU, "cuda.init", "cuda.unknown-at-start", "nccl.cuda", "nccl.system", "nccl.system-at-start")
_UNKNOWN = (
    *by_number(30, 999),
    "CUDA error: unknown error",
    "CUDA_ERROR_UNKNOWN",
    "cudaErrorUnknown",
)
_CANNOT_START = node(
    "the driver cannot start CUDA: nvidia_uvm is missing, or dead after a suspend or a fault",
    "reload it (rmmod nvidia_uvm; modprobe nvidia_uvm), or reboot the node",
    "gpus",
)
_FORKED = job(
    "a process was forked after CUDA had started, as DataLoader workers are",
    "keep CUDA out of workers, or start them with multiprocessing's spawn",
)
_NO_UVM = environment(
    "the container lacks /dev/nvidia-uvm", "run nvidia-modprobe -c 0 -u on the host, and pass the device in"
)


DRIVER_ERRORS = JobErrors(
    "cudaGetErrorString, cuGetErrorName, nvmlErrorString and nvidia-smi",
    JobError(
        "cuda.driver-mismatch",
        (
            "Driver/library version mismatch",
            "NVMLError_LibRmVersionMismatch",
            "NVRM: API mismatch",
            "RM has detected an NVML/RM version mismatch",
            "ERROR_LIB_RM_VERSION_MISMATCH",
        ),
        node(
            "the driver's libraries were upgraded under its loaded kernel module",
            "reboot the node, and hold the driver's packages",
            "nvidia.driver-mismatch",
            "gpus",
            action="reboot",
        ),
        environment("the image carries driver libraries of its own", "take libnvidia-ml and libcuda out of it"),
        explains=(*FAILED_STARTS, "cuda.wrong-library"),
        process="unaffected",
    ),
    JobError(
        "cuda.no-driver",
        (
            "couldn't communicate with the NVIDIA driver",
            "Driver Not Loaded",
            "NVMLError_DriverNotLoaded",
            "Module nvidia not found in directory",
            "could not insert 'nvidia",
            "Module nvidia-uvm not found",
        ),
        node(
            "the NVIDIA kernel module is not loaded, often after a kernel upgrade",
            "preflight --node on that node says why, and how to load it",
            "gpus",
        ),
        explains=FAILED_STARTS,
        process="unaffected",
    ),
    JobError(
        "cuda.fabric",
        (
            *by_number(802),
            "system not yet initialized",
            "CUDA_ERROR_SYSTEM_NOT_READY",
            "cudaErrorSystemNotReady",
            "don't match with driver version",
        ),
        node(
            "the NVSwitch fabric is not up: the fabric manager is not running, or is not of the driver's version",
            "install the fabric manager of the driver's exact version, then systemctl restart nvidia-fabricmanager",
            "nvidia.fabric-manager",
            "nvidia.confidential-not-ready",
        ),
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.wrong-library",
        (
            *by_number(803, 804),
            "does not match DSO version",
            "system has unsupported display driver / cuda driver combination",
            "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
            "cudaErrorSystemDriverMismatch",
            "forward compatibility was attempted on non supported HW",
            "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
            "cudaErrorCompatNotSupportedOnDevice",
        ),
        environment(
            "the libcuda that was loaded is not the host driver's, mostly one from the image's cuda/compat folder",
            "take the compat folder out of LD_LIBRARY_PATH and ld.so.conf, or use an image for an older CUDA",
            "cuda.wrong-library",
        ),
        node("the driver was upgraded without a reboot", "reboot the node", "nvidia.driver-mismatch", action="reboot"),
        tell_apart="run nvidia-smi on the host: it fails only in the second case",
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.stub",
        (*by_number(34), "CUDA driver is a stub library", "CUDA_ERROR_STUB_LIBRARY", "cudaErrorStubLibrary"),
        environment(
            "the toolkit's stub of libcuda was loaded in place of the driver's",
            "take the stubs folder out of LD_LIBRARY_PATH",
            "cuda.stub-library",
        ),
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.driver-too-old",
        (
            *by_number(35),
            "The NVIDIA driver on your system is too old",
            "CUDA driver version is insufficient for CUDA runtime version",
            "cudaErrorInsufficientDriver",
            "API call is not supported in the installed CUDA driver",
            "unsatisfied condition: cuda",
            "cudaErrorCallRequiresNewerDriver",
            "compatibility mode is UNAVAILABLE",
            "Insufficient driver version",
            "driver version is insufficient for runtime version",
            "hipErrorInsufficientDriver",
            "CUDA Driver version found is",
            "NVMLError_FunctionNotFound",
            "NVML: Function Not Found",
        ),
        environment(
            "the job was built for a newer CUDA than the driver supports, or no driver reaches its container",
            f"install a build for the CUDA version that nvidia-smi shows, or have the driver upgraded; {_CHECK}",
            "torch.driver-too-old",
        ),
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.ptx-too-new",
        (
            *by_number(218, 222),
            "the provided PTX was compiled with an unsupported toolchain",
            "cudaErrorUnsupportedPtxVersion",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
            "device kernel image is invalid",
            "CUDA_ERROR_INVALID_IMAGE",
            "a PTX JIT compilation failed",
            "CUDA_ERROR_INVALID_PTX",
            "Unsupported .version",
            "cudaErrorInvalidPtx",
            "cudaErrorInvalidKernelImage",
            "CUDA_ERROR_INVALID_SOURCE",
        ),
        environment(
            "the driver is older than the CUDA toolkit that compiled these kernels",
            "have the driver upgraded, or add the cuda-compat package; or use a build for the CUDA version that "
            "nvidia-smi shows",
            "python.ptx-too-new",
            "python.ptxas-mismatch",
        ),
    ),
    JobError(
        "cuda.access-lost",
        (
            "Failed to initialize NVML: Unknown Error",
            "Failed to initialize NVML: Insufficient Permissions",
            "GPU access blocked by the operating system",
            *by_number(800),
            "CUDA error: operation not permitted",
            "CUDA_ERROR_NOT_PERMITTED",
            "The operating system has blocked the request",
            "NVMLError_NoPermission",
        ),
        environment(
            "the process may not open the GPU's device files; a container loses them when systemd reloads",
            "recreate the container, and pass its GPUs through CDI; on a host, check the mode of /dev/nvidia*",
            "container.gpu-access-lost",
            "nvidia.no-access",
        ),
        GPU_FAILED,
        tell_apart="run nvidia-smi on the host",
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.unknown-at-start",
        (
            "CUDA unknown error",
            "cuInit: CUDA_ERROR_UNKNOWN",
            "cuInit: UNKNOWN ERROR",
            "cuInit(0) failed: CUDA_ERROR_UNKNOWN",
            "Call to cuInit results in CUDA_ERROR_UNKNOWN",
        ),
        _CANNOT_START,
        _NO_UVM,
        tell_apart="run preflight --node on the host",
        explains=NO_GPU,
        when=r"^(?!.*\(303\)).*(CUDA unknown error|cuInit)",
        process="unaffected",
    ),
    JobError(
        "cuda.init",
        (
            "CUDA driver initialization failed",
            "CUDA error: initialization error",
            "CUDA_ERROR_NOT_INITIALIZED",
            "cudaErrorInitializationError",
            "Error 3: initialization error",
            "Error 101: invalid device ordinal",
            "cuda driver library init failure: 3",
            "cuda runtime error (3)",
        ),
        _FORKED,
        environment(
            "the container lacks a part of the driver",
            _CHECK,
            "container.no-compute",
            "cuda.wrong-library",
            "cuda.mask-invalid",
        ),
        GPU_FAILED,
        meaning="CUDA could not start in this process",
        tell_apart="run preflight -r torch.cuda where the job runs: if that passes, it is the fork",
        explains=NO_GPU,
    ),
    JobError(
        "cuda.init-in-worker",
        ("CUDA error: initialization error", "cuda runtime error (3)"),
        _FORKED,
        through=r"_worker_loop|multiprocessing/(pool|process)\.py",
        explains=("cuda.init",),
    ),
    JobError(
        "cuda.system-call",
        (
            *by_number(304),
            "OS call failed or operation not supported on this OS",
            "CUDA_ERROR_OPERATING_SYSTEM",
        ),
        environment(
            "the system refused a call that CUDA makes, as sandboxes and tight limits do",
            "loosen the container's seccomp profile and ulimit -l and -v, or pin less memory",
        ),
        GPU_FAILED,
        explains=NO_GPU,
    ),
    JobError(
        "cuda.part-missing",
        (
            *by_number(221),
            "PTX JIT compiler library not found",
            "CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
            "PTX JIT compilation was disabled",
            "shared object symbol not found",
        ),
        environment(
            "a library of the driver does not reach the job",
            f"give a container all of them, through the NVIDIA Container Toolkit; {_CHECK}",
        ),
    ),
    JobError(
        "cuda.licence",
        ("device doesn't have valid Grid license", "CUDA_ERROR_DEVICE_NOT_LICENSED"),
        environment("the virtual GPU has no licence", "see nvidia-smi -q, and the log of nvidia-gridd"),
    ),
    JobError(
        "cuda.unknown-at-first-call",
        _UNKNOWN,
        _CANNOT_START,
        _NO_UVM,
        phase="start",
        process="unaffected",
        explains=NO_GPU,
        tell_apart="run preflight --node on the host",
    ),
    JobError(
        "cuda.unknown-while-running",
        _UNKNOWN,
        GPU_FAILED._replace(text="the driver lost a GPU that had been working"),
        TOO_LARGE._replace(text="under WSL, the job ran out of GPU memory"),
        phase="running",
    ),
    JobError(
        "cuda.unknown",
        _UNKNOWN,
        GPU_FAILED,
        TOO_LARGE,
        meaning="the driver gave an error that it does not explain",
    ),
    JobError(
        "cuda.mask-changed",
        "device < num_gpus INTERNAL ASSERT FAILED",
        environment(
            "CUDA sees fewer GPUs than torch counted: they are MIG slices, or the mask changed after the import",
            "give each process one slice, and set CUDA_VISIBLE_DEVICES before Python starts",
            "cuda.mig-limit",
        ),
    ),
    JobError(
        "cuda.nvml-in-torch",
        ("NVML_SUCCESS == r INTERNAL ASSERT FAILED", "NVML_SUCCESS == DriverAPI"),
        TOO_LARGE._replace(text="the job ran out of GPU memory where NVML is restricted, as on a MIG slice"),
        GPU_FAILED._replace(text="NVML does not work, as after an upgrade of the driver without a reboot"),
        meaning="torch could not ask NVML",
        tell_apart="run nvidia-smi where the job runs",
    ),
    JobError(
        "cuda.ipc",
        (
            "cuIpcOpenMemHandle",
            "cudaIpcOpenMemHandle",
            "failed to open ipc mem handle",
            "cudaIpcGetMemHandle",
        ),
        environment(
            "a rank cannot open a peer's GPU memory, as when each task or container sees only its own GPU",
            "let the ranks of a node see all its GPUs: --gpu-bind=none; give containers --ipc=host",
        ),
        when="(?i)invalid|fail|error",
    ),
    JobError(
        "cuda.busy",
        (*by_number(46), "busy or unavailable", "cudaErrorDevicesUnavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        environment(
            "the GPU is in exclusive mode, and another process or rank has it",
            "give each rank a GPU of its own, or have the mode changed: nvidia-smi -c DEFAULT",
            "nvidia.exclusive-held",
            "nvidia.compute-prohibited",
            "gpu.held",
        ),
        GPU_FAILED,
        tell_apart="see the compute mode and the processes in nvidia-smi",
    ),
    JobError(
        "cuda.launch-timeout",
        (
            *by_number(702),
            "the launch timed out and was terminated",
            "cudaErrorLaunchTimeout",
            "CUDA_ERROR_LAUNCH_TIMEOUT",
        ),
        environment(
            "a kernel ran longer than the watchdog of a GPU that drives a display allows",
            "use a GPU without a display, or stop the display server",
        ),
        GPU_FAILED,
    ),
    JobError(
        "cuda.mps",
        (
            "MPS client failed to connect",
            "MPS server is not ready",
            "CUDA_ERROR_MPS_CONNECTION_FAILED",
            *by_number(805, 806, 807, 808),
            "between the MPS server and the MPS client failed",
            "required to create MPS client have been exhausted",
            "MPS client has been terminated by the server",
        ),
        environment(
            "CUDA's MPS daemon is stale or belongs to another user",
            "restart nvidia-cuda-mps-control, or unset CUDA_MPS_PIPE_DIRECTORY",
        ),
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.shutting-down",
        ("driver shutting down", "cudaErrorCudartUnloading", "CUDA_ERROR_DEINITIALIZED"),
        job(
            "a thread or a destructor used CUDA while the process was exiting",
            "join threads and call destroy_process_group() before the end",
        ),
        role="stop",
    ),
)

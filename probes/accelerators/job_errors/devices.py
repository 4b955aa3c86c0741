"""The job cannot find the GPU that it asks for."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ...common._blame import GPU_FAILED, NO_GPU, by_number, environment, job

_NOT_GIVEN = environment(
    "the job sees no GPU: it was given none, its container lacks them, or a mask hides them",
    "ask for one (--gres=gpu:1, --gpus all, nvidia.com/gpu), and check CUDA_VISIBLE_DEVICES",
    "container.no-gpus",
    "container.no-compute",
    "container.gpu-access-lost",
    "cuda.mask-empty",
    "cuda.mask-invalid",
    "amd.mask-invalid",
    "amd.no-access",
    "nvidia.no-access",
    "jax.cpu-only",
    "jax.forced-cpu",
)
_NO_DRIVER = GPU_FAILED._replace(text="the driver is not loaded, or has lost its GPUs")
_TOO_FEW_GIVEN = environment(
    "the job was given fewer GPUs than it asked for, or each task sees only its own",
    "check CUDA_VISIBLE_DEVICES; under Slurm, use --gpus-per-node, or --tres-bind=gres/gpu:none",
    "cuda.mask-invalid",
)
_ONE_LOST = GPU_FAILED._replace(text="the node has lost a GPU")


DEVICE_ERRORS = JobErrors(
    "the CUDA and HIP runtimes' error strings, and the frameworks' own",
    JobError(
        "gpu.ordinal",
        (
            "Multiple Ranks are using the same GPU",
            "is larger than the number of available GPUs",
            "invalid device ordinal",
            "cudaErrorInvalidDevice",
            "CUDA_ERROR_INVALID_DEVICE",
            "hipErrorInvalidDevice",
            "Invalid device id",
            "Invalid CUDAPlace",
            "but torch.cuda.device_count() is",
            "But your machine only has",
            "Duplicate GPU detected",
        ),
        job(
            "the job starts more ranks than it has GPUs, or names a GPU by a number that it does not have",
            "start one rank for each GPU, and choose the GPU by LOCAL_RANK; preflight --auto -- COMMAND checks the "
            "count",
        ),
        _TOO_FEW_GIVEN,
        _ONE_LOST,
        tell_apart="run nvidia-smi -L inside the job",
        when="^(?!.*(invalid device (function|context|symbol|pointer)|Error 101|only has: \\[\\]))",
    ),
    JobError(
        NO_GPU[0],
        (
            *by_number(38, 100),
            "Cannot assign a device for operation",
            "no GPU resources available",
            "Unknown backend gpu",
            "Unknown backend: 'gpu' requested",
            "Backend 'cuda' failed to initialize",
            "No available GPU",
            "No CUDA devices found",
            "No ROCm GPUs",
            "no CUDA-capable device is detected",
            "No CUDA GPUs are available",
            "No HIP GPUs are available",
            "no ROCm-capable device is detected",
            "CUDA_ERROR_NO_DEVICE",
            "cudaErrorNoDevice",
            "hipErrorNoDevice",
            "Found no NVIDIA driver on your system",
            "only supported with GPUs, no GPUs found",
            "No GPU found",
            "No supported gpu backend found",
            "torch.cuda.is_available() is False",
            "Torch is not able to use GPU",
            "no platforms that are instances of gpu",
            "No visible GPU devices",
            "Failed to infer device type",
            "0 active drivers",
            "Unable to initialize backend",
            "Unknown backend cuda",
            "Could not satisfy explicit device specification",
            "nvidia-smi: command not found",
            "nvidia-smi: not found",
            "PLATFORM_NOT_FOUND_KHR",
            "CL_DEVICE_NOT_FOUND",
            "No OpenCL platforms",
            "No OpenCL device found",
            "No device of requested type available",
            "ErrorIncompatibleDriver",
            "VK_ERROR_INCOMPATIBLE_DRIVER",
            "No GPU devices available",
            "Cannot access accelerator device when none is available",
            "can only be used on CUDA devices",
            "PI_ERROR_DEVICE_NOT_FOUND",
            "UR_RESULT_ERROR_DEVICE_NOT_FOUND",
            "No GPU device found",
        ),
        _NOT_GIVEN,
        _NO_DRIVER,
        tell_apart="run preflight -r gpus where the job runs",
    ),
    JobError(
        "gpu.done-without",
        ("using CPU", "using the CPU", "running on CPU", "running on the CPU"),
        role="harmless",
        when=r"(?i)(found|available|detected)\W+(using|running on) (the )?cpu",
    ),
    JobError("gpu.none-listed", "But your machine only has", _NOT_GIVEN, _NO_DRIVER, when=r"only has: \[\]"),
    JobError(
        "gpu.on-the-cpu",
        ("not implemented for 'Half'", "only supports NHWC tensor format", "only supports NHWC on device type CPU"),
        _NOT_GIVEN._replace(text="code that is meant for a GPU ran on the CPU, mostly because the job sees no GPU"),
        job("the model was not moved to the GPU", "move it there, or use float32"),
        when=r'_cpu_?"|LayerNormKernelImpl|NHWC',
    ),
    JobError(
        "gpu.no-opencl",
        "clGetPlatformIDs",
        environment("no OpenCL driver is registered here", "install the vendor's file in /etc/OpenCL/vendors"),
        _NO_DRIVER,
        when=r"(?i)fail|error|what\(\)|-1001",
    ),
    JobError(
        "gpu.no-display",
        (
            "could not connect to display",
            "cannot connect to X server",
            "gladLoadGL error",
            "Cannot initialize a headless EGL display",
            "EGL_NOT_INITIALIZED",
            "Failed to initialize GLFW",
            "NoSuchDisplayException",
            "no display name and no $DISPLAY",
        ),
        environment(
            "the job renders, and has neither a display nor the driver's libraries for EGL",
            "render without a display (MUJOCO_GL=egl, QT_QPA_PLATFORM=offscreen), and give a container "
            "NVIDIA_DRIVER_CAPABILITIES=all",
        ),
    ),
    JobError(
        NO_GPU[1],
        (),
        _NOT_GIVEN,
        _NO_DRIVER,
        exception=r"(?i)(cuda|gpus?)( devices?)? (is |are )?(not |un)available|no (cuda|gpu)\w*( devices?)? (is "
        r"|are )?(available|found|detected)|(requires|needs) (a |an )?(cuda|gpu)\b"
        r"|assert\W+(\w+\.)*cuda\.is_available\(\)",
    ),
    JobError(
        "gpu.too-few",
        (),
        _TOO_FEW_GIVEN,
        job("it asks for more GPUs than the node has", "correct the number in its settings"),
        _ONE_LOST,
        meaning="the job does not see as many GPUs as it expects",
        tell_apart="run nvidia-smi -L inside the job, and on the host",
        exception=r"(?i)assert\b[^%]*cuda\.device_count\(\)|not enough (gpus|cuda devices)"
        r"|(expected|requested|needs?|requires?) (at least )?[0-9]+ gpus?\b.{0,30}\b(found|got|only|sees?|has)\b",
    ),
)

"""The GPU lacks a feature, or the job has no kernels for its architecture."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ...common._blame import by_number, environment

_NO_KERNEL_FIX = "install a build for this GPU, or rebuild the extension for it; preflight -r torch.cuda names one"

SUPPORT_ERRORS = JobErrors(
    "the CUDA and HIP runtimes' error strings, and the frameworks' own",
    JobError(
        "gpu.unsupported",
        (
            "CUDA error: operation not supported",
            "cudaErrorNotSupported",
            "CUDA_ERROR_NOT_SUPPORTED",
            "HIP error: operation not supported",
            "hipErrorNotSupported",
            "the operation cannot be performed in the present state",
            *by_number(71, 801),
            "limit is not supported on this architecture",
            "PCIe atomics not enabled",
        ),
        environment(
            "this GPU, or the way that it is virtualised or attached, lacks a feature that the job uses",
            "turn the feature off (expandable_segments, cudaMallocAsync, pinned or unified memory), or use a whole GPU",
        ),
        role="vague",
    ),
    JobError(
        "gpu.no-kernel",
        (
            *by_number(48, 98, 209),
            "no kernel image is available for execution on the device",
            "cudaErrorNoKernelImageForDevice",
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
            "hipErrorNoBinaryForGpu",
            "invalid device function",
            "hipErrorInvalidDeviceFunction",
            "CUBLAS_STATUS_ARCH_MISMATCH",
            "CUDNN_STATUS_ARCH_MISMATCH",
            "only supports Ampere GPUs or newer",
            "too old to be supported by the triton GPU compiler",
            "named symbol not found",
            "no supported devices found for platform",
            "No CUDA device code available",
            "invalid device symbol",
            "cudaErrorInvalidSymbol",
            "cudaErrorInvalidDeviceFunction",
            "has no device code compatible with",
            "CUSPARSE_STATUS_ARCH_MISMATCH",
            "CUSOLVER_STATUS_ARCH_MISMATCH",
            "No supported GPU compute capabilities found",
        ),
        environment(
            "the framework or an extension has no kernels for this GPU's architecture",
            _NO_KERNEL_FIX,
            "torch.no-kernel",
        ),
        explains=("gpu.illegal-access", "cublas.init", "cudnn.init"),
    ),
    JobError(
        "gpu.architecture-warning",
        (
            "is not compatible with the current PyTorch installation",
            "PyTorch no longer supports this GPU",
            "was not built with CUDA kernel binaries compatible",
        ),
        environment("the framework has no kernels for this GPU's architecture", _NO_KERNEL_FIX, "torch.no-kernel"),
        role="warning",
        explains=("cublas.init", "cublas.failed", "cudnn.failed", "cuda.first-kernel", "nccl.cuda"),
    ),
    JobError(
        "gpu.too-old",
        (),
        environment("this GPU's architecture is not one that the library or the feature supports", _NO_KERNEL_FIX),
        exception=r"(?i)(compute|cuda|minimum) cap(ability|\b)|(\b|_)sm_?[0-9]{2}|\bgfx[0-9]"
        r"|unsupported (gpu|cuda) arch|(device|gpu) (does not (have|support)|is not supported)"
        r"|(ampere|hopper|volta|turing)\b(.{0,20}or (newer|later)| gpus)",
    ),
)

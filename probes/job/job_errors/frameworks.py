"""The errors of frameworks and of the libraries around them."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ...common._blame import (
    ASK_THE_NODES,
    GPU_FAILED,
    GPU_TAKEN,
    KILLED_FOR_MEMORY,
    MEMORY_FIX,
    TOO_LARGE,
    environment,
    job,
)

_OTHER_PROCESS = "give preflight why the whole log, with the stderr of every process"

_NO_TOKEN = environment(
    "the job has no token that may fetch this",
    "accept the model's terms, and give the job HF_TOKEN or the service's key",
)

TRAINING_ERRORS = JobErrors(
    "torch, DeepSpeed, Megatron, JAX, TensorFlow and ONNX Runtime",
    JobError(
        "model.shapes",
        (
            "shapes cannot be multiplied",
            "must match the size of tensor",
            "is invalid for input of size",
            "Sizes of tensors must match",
            "stack expects each tensor to be equal size",
            "to match target batch_size",
            "Incompatible shapes",
            "Got invalid dimensions for input",
            "index out of range in self",
            "Expected more than 1 value per channel",
        ),
        job(
            "tensors have shapes or indices that do not fit",
            "print the shapes at the place shown, and check the data against the model",
        ),
    ),
    JobError(
        "model.label",
        "is out of bounds",
        job(
            "a label is not among the model's classes", "count the labels from 0, and give the model an output for each"
        ),
        when=r"\bTarget -?[0-9]+ is out of bounds",
    ),
    JobError(
        "model.placement",
        (
            "Expected all tensors to be on the same device",
            "should be the same",
            "must have the same dtype",
            "expected scalar type",
            "Cannot copy out of meta tensor",
            "Attempting to unscale FP16 gradients",
            "Must flatten tensors with uniform",
            "No backend type associated with device type",
            "Expected a cuda device",
            "Scalar indexing is disallowed",
        ),
        job("tensors are on different devices, or of different types", "move or cast them at the place shown"),
        when="Error|Scalar indexing",
    ),
    JobError(
        "model.gradients",
        (
            "Expected to have finished reduction in the prior iteration",
            "Expected to mark a variable ready only once",
            "modified by an inplace operation",
            "Trying to backward through the graph a second time",
            "does not require grad and does not have a grad_fn",
        ),
        job(
            "the backward pass does not match the forward pass",
            "have every parameter take part in the loss once, or set find_unused_parameters=True; "
            "torch.autograd.set_detect_anomaly(True) names the operation",
        ),
    ),
    JobError(
        "model.diverged",
        (
            "Current loss scale already at minimum",
            "Loss is nan",
            "returned nan values",
            "found NaN in local",
            "probability tensor contains either",
            "Tensor had NaN values",
            "NaN loss during training",
        ),
        job(
            "the numbers overflowed or became NaN",
            "lower the learning rate, use bf16 in place of fp16, and check the data",
        ),
        GPU_FAILED._replace(text="if it is always one rank: that GPU computes wrongly"),
        tell_apart="run preflight -r gpu.compute on that rank's node",
    ),
    JobError(
        "model.nan-loss",
        ("loss nan", "nan avg loss"),
        job(
            "the loss became NaN, and did not recover",
            "lower the learning rate, use bf16 in place of fp16, and check the data",
        ),
        GPU_FAILED._replace(text="a GPU computes wrongly"),
        tell_apart="run preflight -r gpu.compute on the job's nodes",
        when=r"(?i)(?<![\w/-])loss\W+nan\b|\bnan avg loss",
    ),
    JobError(
        "model.weights",
        ("Following weights were not initialized from checkpoint", "in loading state_dict", "not found in checkpoint"),
        job(
            "the checkpoint is of another model than the code builds",
            "build the model with the checkpoint's config, or correct the names of its keys",
        ),
    ),
    JobError(
        "model.file-damaged",
        (
            "Error while deserializing header",
            "invalid load key",
            "INVALID_PROTOBUF",
            "invalid magic characters",
            "tensor data is not within the file bounds",
            "Protobuf parsing failed",
        ),
        environment(
            "a model's file is incomplete, or is only a Git LFS pointer",
            "fetch it again, and compare its size with the source's",
        ),
    ),
    JobError(
        "model.input-damaged",
        (
            "corrupted record at",
            "PytorchStreamReader failed",
            "unexpected EOF, expected",
            "file signature not found",
            "pickle data was truncated",
            "truncated file: eof",
            "File is not a zip file",
            "BadGzipFile",
            "Ran out of input",
        ),
        job(
            "a checkpoint or a data file of the job is incomplete, or is not of the format that the code reads",
            "compare its size with the source's, and write or fetch it again",
        ),
        environment("a download in a cache was cut short", "delete it there"),
    ),
    JobError(
        "model.settings",
        (
            "must be divisible by tensor parallel size",
            "is greater than the derived max_model_len",
            "Check batch related parameters",
        ),
        job("the job's settings do not fit the model, or the number of GPUs", "correct them, as the message says"),
    ),
    JobError(
        "model.deterministic",
        "Deterministic behavior was enabled",
        environment("cuBLAS is deterministic only with a fixed workspace", "set CUBLAS_WORKSPACE_CONFIG=:4096:8"),
    ),
    JobError(
        "model.fork",
        (
            "Cannot re-initialize CUDA in forked subprocess",
            "has finished its bootstrapping phase",
            "daemonic processes are not allowed to have children",
        ),
        job(
            "the job starts its processes in a way that does not work",
            "use multiprocessing's spawn, under if __name__ == '__main__'",
        ),
    ),
    JobError(
        "model.precision",
        (
            "No valid attention backend found",
            "is not supported on your device",
            "Bfloat16 is only supported on GPUs with compute capability",
            "doesn't support bf16",
            "does not support bfloat16",
            "not supported in this architecture",
            "is not supported for the current GPU",
            "No dot product attention backend is available",
        ),
        environment(
            "this GPU is too old for the type or the kernels that the job asks for",
            "use float16, or a newer GPU; preflight -r 'gpu.cc>=8.0' checks that first",
        ),
    ),
    JobError(
        "loader.worker-killed",
        "is killed by signal: Killed",
        KILLED_FOR_MEMORY._replace(
            text="a DataLoader worker was killed, mostly because the job ran out of host memory"
        ),
    ),
    JobError(
        "loader.worker-gone",
        ("exited unexpectedly", "exit unexpectedly"),
        KILLED_FOR_MEMORY,
        environment("/dev/shm is too small", "enlarge it: docker run --shm-size=16g", "shm.small", "shm.full"),
        job("the dataset's code crashed", "run it with num_workers=0"),
        role="symptom",
        when="DataLoader ([0-9]+ )?worker",
        meaning="a DataLoader worker died",
        tell_apart="rerun with num_workers=0",
    ),
    JobError(
        "loader.sender-gone",
        (),
        KILLED_FOR_MEMORY,
        job("the process ended before its tensors were read", "keep it alive until they are"),
        role="symptom",
        exception="^FileNotFoundError",
        through=r"multiprocessing/resource_sharer\.py",
        meaning="a process that had sent a tensor, such as a DataLoader worker, was gone",
        tell_apart="rerun with num_workers=0",
    ),
    JobError("hydra.failed", "Error executing job with overrides", role="harmless", process="quit"),
    JobError(
        "launcher.status",
        ("Exit Code", "failed"),
        role="symptom",
        meaning="the job failed, and this log does not show why",
        tell_apart=_OTHER_PROCESS,
        when=r"^ +Exit Code: +[1-9]|^=* ?[0-9]+ failed.* in [0-9]|own accord at \S+ with exit-code [1-9]",
    ),
    JobError(
        "python.wrapper",
        ("in DataLoader worker process", "in replica", "RayTaskError", "ExceptionGroup"),
        job("a worker raised an exception", "read the worker's traceback, which follows"),
        role="vague",
        when=r"Caught \w+ in|RayTaskError(?!\(\w*(Actor|Worker))|ExceptionGroup: ",
    ),
    JobError(
        "launcher.child-failed",
        (
            "DUE TO TASK FAILURE",
            "FAILED (non-zero exit code or other failure mode)",
            "BackoffLimitExceeded",
            "CrashLoopBackOff",
            "ChildFailedError",
            "ProcessRaisedException",
            "ProcessExitedException",
            "failed (exitcode",
            "exits with return code",
            "returned non-zero exit status",
            "Exited with exit code",
            "Process completed with exit code",
            "Job failed: exit code",
            "Job failed: command terminated",
            "Child process with PID",
            "died from signal",
            "trainers, the trainer process with rank",
            "Main process exited, code=exited",
            "stack traceback:",
        ),
        role="symptom",
        meaning="a process failed, and this log does not show why",
        tell_apart=ASK_THE_NODES,
        process="quit",
    ),
    JobError(
        "framework.advice",
        (
            "kernel errors might be asynchronously reported",
            "Search for `cudaError",
            "Search for `hipError",
            "to enable device-side assertions",
            "Exception raised from",
            "Unable to initialize backend 'rocm'",
            "Unable to initialize backend 'tpu'",
            "Unable to initialize backend 'tpu_driver'",
            "Unable to initialize backend 'plugin'",
        ),
        role="harmless",
        when=r"^(?!.*([Ee]rror|what\(\)): .*(kernel errors|Search for|to enable|raised from|Unable to init))",
    ),
    JobError(
        "framework.noise",
        (
            "and may be stuck",
            "pthread_setaffinity_np failed",
            "error_file: <N/A>",
            "OUT_OF_RANGE: End of sequence",
            "For simplicity, JAX has removed its internal frames",
            "OVERFLOW! Rank",
            "computation placer already registered",
            "Ignoring this choice",
            "Constant folding an instruction is taking",
            "Very slow compile",
            "git root error",
            "Cannot use FA version 2 is not supported due to",
            "Cannot find suitable count function",
            "SetPriority unimplemented for this stream",
            "topological sort failed with message",
            "Unable to dump host DMA stats",
            "To enable traceback see",
        ),
        role="harmless",
    ),
)

SERVING_ERRORS = JobErrors(
    "vLLM, SGLang, Ray and huggingface_hub",
    JobError(
        "serving.cache",
        (
            "Prefill out of memory",
            "exceeds available Mamba cache blocks",
            "No available memory for the cache blocks",
            "is larger than the maximum number of tokens that can be stored in KV cache",
            "larger than the available KV cache memory",
            "Not enough memory. Please try to increase",
            "Some modules are dispatched on the CPU or the disk",
        ),
        TOO_LARGE._replace(
            text="the model and its KV cache do not fit in the GPU",
            fix="lower --max-model-len, raise --gpu-memory-utilization, quantize, or use more GPUs",
        ),
        GPU_TAKEN,
    ),
    JobError(
        "serving.not-free",
        (
            "is less than desired GPU memory utilization",
            "The memory capacity is unbalanced",
            "Error in memory profiling",
        ),
        GPU_TAKEN,
        job("the share that it asks for is too large", "lower --gpu-memory-utilization"),
    ),
    JobError(
        "serving.bad-request",  # the client gets the error, and the server goes on
        (),
        role="harmless",
        when="(Value|Validation|Template)Error",
        through=r"(?s)\A[^\n]*vllm/entrypoints/openai/.*:_?(preprocess|validate_input)",
    ),
    JobError("serving.bad-prompt", "Error in preprocessing prompt inputs", role="harmless"),
    JobError(
        "serving.architecture",
        ("are not supported for now", "failed to be inspected"),
        environment(
            "this version does not know the model, or cannot import its code",
            "upgrade the server and transformers together",
        ),
        role="vague",
    ),
    JobError(
        "serving.engine-died",
        (
            "Pin memory thread exited unexpectedly",
            "SIGQUIT received",
            "Scheduler hit an exception",
            "Engine core initialization failed",
            "EngineDeadError",
            "Engine process failed to start",
            "AsyncEngineDeadError",
            "MQEngineDeadError",
            "WorkerProc initialization failed",
            "WorkerProc failed to start",
            "EngineCore failed to start",
            "EngineCore encountered a fatal error",
            "died unexpectedly",
            "Received sigquit from a child process",
            "ActorDiedError",
            "ActorUnavailableError",
            "AsyncLLM output_handler failed",
            "RayActorError",
            "WorkerCrashedError",
            "Worker unexpectedly exits",
            "The actor is dead because",
            "A worker died or was killed",
            "BrokenProcessPool",
            "has missed too many heartbeats",
            "llama runner process has terminated",
        ),
        KILLED_FOR_MEMORY,
        job("the worker raised an error or crashed", "read that process's own output"),
        GPU_FAILED,
        role="symptom",
        meaning="a worker process died, and this log does not show why",
        tell_apart=_OTHER_PROCESS,
    ),
    JobError(
        "ray.memory",
        (
            "due to the node running low on memory",
            "killed due to memory pressure",
            "RayOutOfMemoryError",
            "ObjectStoreFullError",
        ),
        job("the job's workers filled the node's memory, and Ray killed one", MEMORY_FIX),
    ),
    JobError(
        "ray.resources",
        (
            "No available node types can fulfill resource request",
            "exceeds the total number of available",
            "Cannot provide a placement group",
            "Total available GPUs",
            "Insufficient cluster resources",
        ),
        job("the job asks for more GPUs than the cluster has", "compare its parallel sizes with ray status"),
        when=r"(?i)error|cannot|exceeds|less than",
        explains=("signal.term", "signal.int", "scheduler.cancelled", "scheduler.time"),  # it waits for them for ever
    ),
    JobError(
        "model.not-torchscript",
        "constants.pkl",
        job("the model's file was saved with torch.save, where TorchScript is wanted", "export it with torch.jit.save"),
        when="(?i)not found|failed",
    ),
    JobError(
        "hub.access",
        (
            "GatedRepoError",
            "Cannot access gated repo",
            "trying to access a gated repo",
            "Invalid user token",
            "api_key not configured",
        ),
        _NO_TOKEN,
    ),
    JobError(
        "hub.no-such-name",
        ("RepositoryNotFoundError", "is not a local folder and is not a valid model identifier"),
        job(
            "the model or dataset that the job names is neither a folder here nor on the hub",
            "correct the name or the path",
        ),
        _NO_TOKEN._replace(text="it is private or gated, and the job has no token"),  # the hub answers both alike
    ),
    JobError(
        "hub.offline",
        (
            "couldn't connect to",
            "LocalEntryNotFoundError",
            "OfflineModeIsEnabled",
            "CERTIFICATE_VERIFY_FAILED",
            "Max retries exceeded with url",
        ),
        environment(
            "the job could not reach a server for its model or data",
            "set the proxy and the certificates, or fetch the files beforehand and set HF_HUB_OFFLINE=1",
        ),
    ),
)

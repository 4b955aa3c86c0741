"""The general rules, for errors that are in no table. They go by an error's words, its class and its place."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ...common._blame import (
    ASK_THE_NODES,
    GPU_FAILED,
    LIBRARY_MISMATCH,
    LINK_FAILED,
    NOT_INSTALLED,
    OWN_CODE,
    PEER_DIED,
    SHOW_CONFLICTS,
    environment,
    job,
)
from ._wording import OF_DATA, OF_INPUT, OF_MISSING_FILES, OF_PEERS, OF_RIGHTS, OF_SETUP, OF_SOFTWARE, OF_VERSIONS

_VERSIONS = environment(
    "the installed packages are of versions that do not fit each other or this code",
    f"install the versions that the code was written for; {SHOW_CONFLICTS}",
    "python.dependency-conflict",
    "python.package-overwritten",
)
_SETUP = environment(
    "a part of the software or a setting is missing here, or is not made for this machine",
    "install or set what the message names; preflight -v, where the job runs, shows what is there",
)
_NO_PART = environment("a program or a library that the job needs is not there", "install it, or put it on PATH")
_BAD_INPUT = job(
    "a library refused what the job gave it", "read the message, and correct the arguments, the config or the data"
)
_SMALLEST_EXAMPLE = "run the library's smallest example in the same environment: if that passes, it is the job"
_NAMES = r"^(\w+\.)*"
_INSTALL_PATH = r"(/(bin|lib|lib64|include|site-packages)/|(?<![\w.])/(run|dev|proc|sys|etc)/)"
#: What projects call their own modules.
_OWN_MODULES = (
    *("src", "lib", "libs", "core", "common", "utils?", "helpers?", "tools", "scripts?", "configs?", "modules"),
    *("models?", "networks?", "nets", "layers", "losses", "data", "dataset", "data_?loaders?", "data_utils"),
    *("train", "trainers?", "training", "evaluation", "experiments", "main"),
)
#: The classes with which a library refuses a value.
_REFUSALS = (
    rf"{_NAMES}(Value|Type|Key|Index|ZeroDivision|Overflow|Recursion|Bounds|Method|Argument|UnboundLocal|Name|Syntax"
    r"|Attribute|Indentation|\w*(Validation|InvalidArgument|Config|Misconfiguration|Tracer|Concretization|Shape|Typing"
    r"|Decode|Encode|Parse|Pickling|LinAlg)\w*?)(Error|Exception)\b|^StopIteration"
)
#: The modules in which libraries look for devices, compilers and each other, before they see the job's data.
_SETUP_MODULES = (
    *("cpp_extension", "_inductor/(cpp_builder|cpu_vec_isa)", "torch/backends/cudnn/__init__"),
    r"torch/cuda/__init__(?=\.py:_lazy_init)",
    r"triton/(runtime/(build|driver)|common/\w+|backends/\w+/driver)",
    *(
        r"op_builder/\w+",
        "cudadrv/(nvvm|libs)",
        "cuda_paths",
        "cextension",
        "cuda_specs",
        r"cuda_setup/\w+",
        "xla_bridge",
    ),
    *(r"vllm/(envs|platforms/\w+)", r"flashinfer/jit/\w+", "configuration_auto", "utils/(versions|import_utils)"),
    *("ctypes/__init__", r"(importlib[_/]metadata|pkg_resources|OpenGL|egl)/\w+"),
)
#: One of those is the innermost frame, but for those of Python's own library.
_IN_SETUP = rf"({'|'.join(_SETUP_MODULES)})\.py:.*(\n.*/python[0-9.]+/\w+\.py:.*)*$"
#: The calls in which a library works on the job's model or data, unless it is compiling them.
_IN_STEP = r"(?ms)\A(?!.*(_dynamo|_inductor|triton)/).*:(forward|backward|__getitem__|\w*collate\w*|compute_loss)$"

EXCEPTIONS = JobErrors(
    "Python's exception classes, where in a traceback they were raised, and the words that errors have in common",
    JobError(
        "python.no-own-module",
        (),
        job(
            "a module of the job's own is not on Python's path",
            "start the job from the project's top folder with python -m, or add that folder to PYTHONPATH",
        ),
        NOT_INSTALLED,
        exception=rf"No module named '?({'|'.join(_OWN_MODULES)})(\.[A-Za-z]\w*)*('|$)",  # _C is an extension
        raised_in="job",
    ),
    JobError(
        "python.no-module",
        (),
        NOT_INSTALLED,
        exception=r"ModuleNotFoundError|No module named|PackageNotFoundError|DistributionNotFound|(?i:pip install"
        r"|is not installed)",
    ),
    JobError(
        "python.circular",
        (),
        OWN_CODE._replace(text="the job's own modules import each other"),
        exception="circular import",
        raised_in="job",
    ),
    JobError(
        "python.own-import",
        (),
        OWN_CODE._replace(text="the job imports a name that its own module does not have"),
        _VERSIONS,
        exception=r"cannot import name .* \((?!.*(-packages|[Ll]ib(64)?[/\\]))\S+\.py\)",
        raised_in="job",
    ),
    JobError(
        "python.import",
        (),
        _VERSIONS,
        exception=rf"ImportError|InitError: |Failed to import|Version(Conflict|Mismatch)"
        rf"|(module '|type object '\w+\.)[\w.]+' has no attribute|{OF_VERSIONS}",
    ),
    JobError(
        "python.while-importing",
        (),
        _VERSIONS._replace(text="an installed package fails while it is imported"),
        exception=".",
        raised_in="import",
    ),
    JobError("python.setup", (), _SETUP, exception=rf"{OF_SETUP}|{_NAMES}KeyError: '[A-Z]+_[A-Z_]+'$|'ascii' codec"),
    JobError(
        "python.pickle",
        (),
        OWN_CODE,
        exception=r"Can't (pickle|get local object|get attribute '\w+' on <module '__m)",
    ),
    JobError(
        "python.through-wrapper",
        (),
        _BAD_INPUT._replace(text="the job calls a model with arguments that it does not take"),
        _VERSIONS,
        exception=r"forward\(\) got an unexpected keyword",
        through=r"(?m)^(?!.*-packages/).*\n(.*/(torch|accelerate/utils|deepspeed|peft)/.*(\n|\Z))+\Z",
    ),
    JobError(
        "python.between-libraries",
        (),
        _VERSIONS,
        _BAD_INPUT,
        exception=r"unexpected keyword argument|^AttributeError: (?!'(NoneType|list|dict|str|tuple|int|float|Tensor"
        r"|bool|set|numpy\.\w+|Namespace|DataFrame|Series|Image|Subset|\w*DataParallel"
        r"|\w*(function|method)|generator)')"
        r"|^NameError|^SyntaxError"
        r"|(?<!forward)(?<!__call__)\(\) (takes .* but|missing [0-9]+ required)|has no attribute 'decode'",
        raised_in="library",
    ),
    JobError(
        "python.download",
        (),
        environment(
            "the job could not reach a server, or was refused by it",
            "check the proxy, the token and the certificates; on a node without internet, fetch the files beforehand",
        ),
        exception=rf"{_NAMES}(HTTP\w*Error|\w*HTTPError|URLError|SSL\w*Error|ProxyError|ConnectionError"
        r"|Connect(Timeout|Error)|Read(Timeout|TimeoutError)|MaxRetryError|NewConnectionError"
        r"|ChunkedEncodingError|IncompleteRead|NoCredentialsError|ClientError|EndpointConnectionError"
        r"|CommError|AuthenticationError)\b|Error communicating with wandb",
    ),
    JobError(
        "python.no-program",
        (),
        _NO_PART,
        exception=r"FileNotFoundError.*: '[a-z][\w+-]*'$",
        through=r"subprocess\.py",
    ),
    JobError(
        "python.no-part",
        (),
        _NO_PART,
        exception=rf"{_INSTALL_PATH}\S*: [Nn]o such file"
        rf"|(No such file or directory|FileNotFoundError).*{_INSTALL_PATH}",
    ),
    JobError(
        "python.no-file",
        (),
        job("a file that the job names is not there", "correct the path, or the working folder"),
        environment("its file system is not mounted here", "mount it, or bind it into the container", "mount.missing"),
        exception=rf"(FileNotFound|NotADirectory|IsADirectory|FileExists)Error|{OF_MISSING_FILES}",
    ),
    JobError(
        "python.closed-file",
        (),
        OWN_CODE._replace(text="the job used a closed file, such as its input under nohup"),
        exception=r"^OSError: \[Errno 9\]",
        raised_in="job",
    ),
    JobError(
        "python.system",
        (),
        environment(
            "the system refused a call", "read the message: the job lacks a right, a device or a resource here"
        ),
        exception=rf"PermissionError|BlockingIOError|^OSError: \[Errno|{OF_RIGHTS}",
    ),
    JobError(
        "python.child",
        (),
        role="vague",
        meaning="a program that the job started failed",
        tell_apart="run that command alone, and keep its stderr",
        exception=r"CalledProcessError",
    ),
    JobError(
        "python.gpu-call",
        (),
        LIBRARY_MISMATCH,
        _BAD_INPUT,
        GPU_FAILED,
        meaning="a call to the GPU's driver or libraries failed, with an error that preflight does not know",
        exception=r"(?i)\b(cuda|hip|nvml|cu(dnn|blas|fft|solver|sparse)|hsa|synapse)[ _]?(runtime |driver )?(error"
        r"|failure|status)|NVMLError|AcceleratorError",
    ),
    JobError(
        "python.waited",
        (),
        job("what it waited for is too slow, or has failed", "read the log of that process"),
        LINK_FAILED._replace(signs=()),
        role="stop",
        meaning="the job gave up waiting",
        tell_apart="py-spy dump --pid PID, on the process that it waits for, shows where that is",
        exception=rf"{_NAMES}(\w*Timeout\w*|Empty)\b|(?i:timed out|DEADLINE_EXCEEDED)",
    ),
    JobError(
        "python.peer-failed",
        (),
        PEER_DIED,
        LINK_FAILED,
        GPU_FAILED,
        role="symptom",
        meaning="the job says that another of its processes failed, and this log does not show why",
        tell_apart=ASK_THE_NODES,
        exception=OF_PEERS,
    ),
    JobError("python.in-setup", (), _SETUP, exception=".", raised_in="library", through=_IN_SETUP),
    JobError(
        "python.syntax",
        (),
        OWN_CODE._replace(text="Python cannot parse the job's own code"),
        environment(
            "this Python is older than the code", "compare python --version in the job with what the code needs"
        ),
        exception="^SyntaxError",
        raised_in="job",
    ),
    JobError("python.own-code", (), OWN_CODE, exception=".", raised_in="job"),
    JobError("python.in-step", (), _BAD_INPUT, _VERSIONS, exception=".", raised_in="library", through=_IN_STEP),
    JobError(
        "python.tripped",
        (),
        _BAD_INPUT,
        _VERSIONS,
        meaning="a library tripped over a value that it did not expect",
        tell_apart=_SMALLEST_EXAMPLE,
        exception=r"^TypeError: (argument of type|'\w+' object is not|unsupported operand)|values to unpack",
        raised_in="library",
    ),
    JobError("python.keyword", (), _VERSIONS, _BAD_INPUT, exception="unexpected keyword argument"),
    JobError(
        "python.in-library",
        (),
        _BAD_INPUT,
        _VERSIONS,
        exception=f"{_REFUSALS}|{OF_INPUT}|{OF_DATA}",
        raised_in="library",
    ),
    JobError("python.input", (), _BAD_INPUT._replace(text="the program refused its input"), exception=OF_INPUT),
    JobError(
        "python.exception",
        (),
        OWN_CODE._replace(text="the job raised an exception"),
        exception=rf"{_REFUSALS}|{_NAMES}\w*(Error|Exception): .*{OF_DATA}",
    ),
    JobError("python.software", (), _SETUP, _BAD_INPUT, exception=rf"(?i:error|exception|fatal): .*{OF_SOFTWARE}"),
    JobError(
        "python.unexplained",
        (),
        _BAD_INPUT,
        _VERSIONS,
        role="vague",
        meaning="an exception was raised, and neither its words nor its place tell why",
        tell_apart=_SMALLEST_EXAMPLE,
        exception=".",
    ),
)

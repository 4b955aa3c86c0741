"""The errors of languages and of the shell, and the lines that show that a job went on."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ...common._blame import LIBRARY_MISMATCH, NOT_INSTALLED, OWN_CODE, environment, job

_NO_PROGRAM = environment(
    "a program is not there, or is not for this machine",
    "load its module or environment in the job's script, and check PATH",
    "command.cannot-start",
)
_TEST_FAILED = OWN_CODE._replace(text="a test's assertion failed")

OTHER_LANGUAGES = JobErrors(
    "assert(3), glog, libstdc++, Rust, Go, gfortran, argparse and the shell",
    JobError(
        "native.assertion",
        (
            "Assertion",
            "Check failed",
            "panicked at",
            "what()",
            "panic",
            "INTERNAL ASSERT FAILED",
            "forrtl: severe",
            "GGML_ASSERT",
        ),
        job("the input is not one that it expects", "read the condition, and check the input that reaches it"),
        LIBRARY_MISMATCH,
        role="vague",
        when=r"Assertion [`'].*failed|Check failed|panic: |panicked at|forrtl: severe \((?!174)|ASSERT"
        r"|what\(\): +(std::|vector"
        r"|basic_string|map::"
        r"|sto[a-z]\b)",
        meaning="a check in the program or in a library failed",
        tell_apart="run it with a small, known input: if that passes, it is the input",
    ),
    JobError(
        "native.own-mistake",
        (
            "panic: runtime error",
            "Fortran runtime error",
            "std::out_of_range",
            "std::length_error",
            "std::invalid_argument",
        ),
        job("the program failed one of its language's own checks", "check its input, and the code at the place shown"),
        LIBRARY_MISMATCH,
        role="vague",
        when="panic|Fortran|terminate called",
    ),
    JobError(
        "native.input-check",
        ("Assertion", "Check failed", "GGML_ASSERT"),
        job("the program refused the size of its input", "read the condition, and check the input and the settings"),
        LIBRARY_MISMATCH,
        role="vague",
        when=r"(Assertion [`']|Check failed: |GGML_ASSERT)(?!.*(?i:device|gpu|rank|thread|version))"
        r".*(?<![a-z])(size|dims?|shape|batch|tokens?|len(gth)?|index|idx|channels|axis|width|height|labels?)(?![a-z])",
    ),
    JobError(
        "program.usage",
        (
            "error: unrecognized arguments",
            "error: the following arguments are required",
            "error: argument",
            "can't open file",
            "Error: No such option",
        ),
        job("the command line is wrong", "correct it, as the message says"),
        when="^(?!.*arguments: --local-rank).*(: error: |can't open file|No such option)",
    ),
    JobError(
        "shell.not-found",
        (
            "command not found",
            "bad interpreter",
            "Exec format error",
            "cannot execute binary file",
            "executable file not found",
            "execve()",
            "exit status 127",
            "exit code 127",
            "exitcode: 127",
        ),
        _NO_PROGRAM,
        role="vague",
        exit_codes=(126, 127),
    ),
    JobError(
        "python.no-main-module",
        "No module named",
        NOT_INSTALLED,
        when=r"python[0-9.]*: (No module named|Error while finding)",
    ),
    JobError(
        "python.no-terminal",
        ("EOF when reading a line", "BdbQuit"),
        job(
            "the program asks a question or stops at a breakpoint, and a batch job has nobody to answer",
            "pass the answer as an option, or remove the breakpoint",
        ),
    ),
    JobError(
        "native.no-file",
        "Assertion",
        job("the program could not open a file", "correct the path, or the working folder"),
        role="vague",
        when=r"Assertion `\S*\.(is_open|good)\(\)' failed",
        explains=("native.assertion",),
    ),
    JobError(
        "native.compiler",
        "error",
        role="symptom",
        meaning="a compiler refused a source file",
        tell_apart="if the file is the job's own, correct it; if it is a library's, check the compiler's version",
        when=r"^\S+\.(c|cc|cpp|cu|cuh|h|hpp)(:[0-9]+:[0-9]+|\([0-9]+\)): error: ",
    ),
    JobError(
        "python.relative-import",
        "attempted relative import",
        job("a module of a package was started as a script", "start it with python -m PACKAGE.MODULE"),
    ),
    JobError(
        "python.start-method",
        "RuntimeError: context has already been set",
        job("the job sets multiprocessing's start method twice", "set it once, below if __name__ == '__main__'"),
    ),
    JobError(
        "java.too-old",
        "UnsupportedClassVersionError",
        environment("the Java runtime is older than the program needs", "load a newer Java, and set JAVA_HOME"),
    ),
    JobError(
        "test.assertion",
        "assert",
        _TEST_FAILED,
        when=r"(^| )E {3,}(AssertionError: )?assert |FAILED \S+::.* - (AssertionError: )?assert ",
    ),
    JobError(
        "test.comparison",
        "AssertionError",
        _TEST_FAILED,
        when=r"""AssertionError: ['"].*['"] (!=|not found in|unexpectedly found in|does not match) ['"]"""
        r"|AssertionError: Regex pattern did not match",
    ),
    JobError(
        "shell.not-found-in-short",
        ("not found", "No such file or directory"),
        _NO_PROGRAM,
        role="vague",
        when=r"\S: [0-9]+: (exec: )?\S+: not found$|/env: .\S+: No such",
    ),
    JobError(
        "shell.broken-command",
        "command not found",
        job(
            "the job's script runs an argument as a command, or has Windows line ends",
            "end each continued line with a backslash and nothing after it, and save the script with LF line ends",
        ),
        role="vague",
        process="continues",
        when=r": (--?\w\S*|\S+=\S*|\$'\\r'): command not found",
    ),
    JobError(
        "shell.syntax",
        (
            "Batch script contains DOS line breaks",
            "syntax error near unexpected token",
            "syntax error: unexpected end of file",
            "unexpected EOF while looking for matching",
            "unbound variable",
        ),
        job("the job's script has a mistake", "correct the line that the message names"),
    ),
)

GOING_ON = JobErrors(
    "Python's own messages, tqdm, Keras, Lightning, Transformers, pytest and HTTP servers",
    JobError(
        "handled",
        (
            "Exception ignored in",
            "Exception ignored while",
            "Error in atexit",
            "Logging error",
            "falling back",
            "fall back to",
            "retrying",
            "will retry",
            "trying again",
            "skipping",
            "ignoring",
            "can be ignored",
            "safely ignore",
            "error during autotuning",
            "continuing without",
            "will not be available",
            "will be disabled",
            "trying to continue",
            "accepting this combination",
        ),
        role="handled",
    ),
    JobError(
        "quoted",
        (),
        role="harmless",
        when=r"(^|Z |: )\++ (?!\w*Error)\w+ |\b(echo|grep( -\w+)*) [\"']|\b(PASSED|XFAIL|SKIPPED)\b"
        r"|^wandb: +\S+ [-0-9▁-█]|Generated text: "
        # The names of tests, which hold their parameters, and a doctest's source.
        r"|[0-9]s (setup|call|teardown) +\S+\.py::|<Function \w+\[|^=== RUN |^[0-9 ]*>>> ",
    ),
    JobError(
        "quoted.commit",  # a commit's title or a branch's name often is the error that it mends
        (),
        role="harmless",
        when=r"^(\S+Z )?\s*(HEAD is now at|Previous HEAD position was|Commit message:"
        r"|Switched to (a new )?branch|Checking out (Revision )?[0-9a-f]{7}"
        r"|[Bb]ranch '|\* \[new (branch|tag|ref)\]|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,10} [\w(]|\[command\]\S*git "
        r"|(export |declare -x )?[A-Z_]*(TITLE|COMMIT_MESSAGE|BRANCH|REF_NAME|HEAD_REF)[=:])",
    ),
    JobError(
        "python.noise",
        (
            "resource_tracker",
            "semaphore_tracker",
            "can only join a child process",
            "can only test a child process",
            "Device or resource busy: '.nfs",
            "from LD_PRELOAD cannot be preloaded",
            "no version information available",
            "pip's dependency resolver does not currently take",
            "All log messages before absl::InitializeLog",
            "not a git repository",
            "cannot change locale",
            "cannot set terminal process group",
            "detected dubious ownership",
            "Download is performed unsandboxed",
        ),
        role="harmless",
    ),
    JobError(
        "python.only-printed",  # these catch an exception at the top of a module, or Python does, and go on
        (),
        role="harmless",
        when=".",
        through=r"\A.*(site(\.py|>):addpackage|bitsandbytes/cextension\.py:<module>|\.py:__del__)",
    ),
    JobError(
        "progress",
        (),
        role="progress",
        when=(
            r"(?i)^(?!.*\b(?:fatal|failed|error(?! rate|\W{0,3}[0-9]))\b).*"
            r"(?:(?<!\*\*\* )\b(?:step|iter(?:ation)?|epoch|batch|trial)s?\W{0,3}[0-9]|loss\W{1,4}[0-9]"
            r"|\b(?:process(?:ed|ing)|progress)\W{1,3}(?:\w+ )?[0-9]+ ?(?:/|of|%)|generation throughput: (?!0\.0 )"
            r"|[0-9] ?(?:it/s|s/it|m?s/step)|HTTP/1\.1\"? 200|\| 200 \|)"
        ),
    ),
    JobError(
        "success",
        (
            "The server is fired up and ready to roll",
            "Training completed",
            "Training complete",
            "Training finished",
            "Finished training",
            "completed successfully",
            "finished successfully",
            "successfully finished",
            "exits successfully",
            "Trainer.fit` stopped",
            "train metrics",
            "Job succeeded",
            "Application startup complete",
            "Out of bounds values : 0 OK",
            "Avg Latency",
        ),
        role="success",
        when=r"(?i)^(?!.*(abort|fail|error|not ))"
        r"((?!.*(checkpoint|download|sav))|(?!.*epoch).*\btraining (completed?|finished)[.!,])",
    ),
    JobError(
        "success.status",
        (),
        role="success",
        when=(
            r"(?i:exit (?:code|status)|exited with(?: code)?)\W{1,3}0\b"
            r"|^100% tests passed|^=* ?[0-9]+ passed(?!.*\b(?:failed|error)).* in [0-9]"
            r"|^(OK|[Dd]one\.?|[Ff]inished\.?)( \(.*\))?$"
        ),
    ),
)

"""Plants one bug at a time in a copy of the checks, and sees that the tests fail: run it with .venv/bin/python."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
NVIDIA = "accelerators/nvidia"
#: The file under probes/, the code, what replaces it, and the tests under tests/probes/ that should notice.
BUGS = [
    (f"{NVIDIA}/health.py", "count > facts.threshold(MAX_ECC)", "count > facts.threshold(MAX_ECC) + 1", NVIDIA),
    (f"{NVIDIA}/health.py", "now >= slowdown_c", "now > slowdown_c", f"{NVIDIA}/test_health.py"),
    (f"{NVIDIA}/driver.py", "numbers[0] > numbers[1]", "numbers[0] < numbers[1]", f"{NVIDIA}/test_driver.py"),
    (f"{NVIDIA}/masks.py", "int(digits[1]) < len(gpus)", "int(digits[1]) <= len(gpus)", f"{NVIDIA}/test_masks.py"),
    (f"{NVIDIA}/builds.py", "built[:1] > supported[:1]", "built > supported", "job/test_torch.py"),
    (f"{NVIDIA}/gpudirect.py", '"nvidia_peermem", "nv_peer_mem", ', '"nvidia_peermem", ', "network"),
    ("accelerators/amd/rules.py", "out_of_reach=hidden", "out_of_reach=False", "accelerators/test_amd.py"),
    (
        "accelerators/gaudi/rules.py",
        "version_numbers(driver)[:2] != version_numbers(software)[:2]",
        "driver != software",
        "accelerators/test_gaudi.py",
    ),
    (
        "job/frameworks/torch.py",
        "version_numbers(torch) < (2, 3)",
        "version_numbers(torch) < (2, 4)",
        "job/test_toolchain.py",
    ),
    ("host/shm.py", "elif shm.free_bytes < min(", "elif shm.size_bytes < min(", "host/test_limits.py"),
    ("host/kernel_log/rules.py", "old = not log.saved and ", "old = ", "host/test_kernel_log.py"),
    (
        "host/disks.py",
        "min(facts.threshold(MIN_INODES), info.inodes / 10)",
        "facts.threshold(MIN_INODES)",
        "host/test_limits.py",
    ),
]


def is_caught(folder, file, code, bug, tests):
    """Says whether the tests fail on a copy of the probes that has the bug, and that shadows the installed one."""
    shutil.copytree(REPOSITORY / "probes", folder / "preflight_probes", dirs_exist_ok=True)
    path = folder / "preflight_probes" / file
    assert path.read_text().count(code) == 1, f"{file} no longer holds {code}"
    path.write_text(path.read_text().replace(code, bug))
    shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    command = folder / "preflight"
    command.write_text(f"#!{sys.executable}\nfrom preflight.cli import run\nrun()\n")
    command.chmod(0o755)
    pytest = [sys.executable, "-m", "pytest", "-qx", "-n2", "-m", "not slow", f"tests/probes/{tests}"]
    return (
        subprocess.run(
            pytest, cwd=REPOSITORY, env={**os.environ, "PREFLIGHT_COMMAND": str(command)}, capture_output=True
        ).returncode
        != 0
    )


missed = 0
for planted in [("host/shm.py", "import os\n", "import os\n", "host/test_limits.py"), *BUGS]:
    with tempfile.TemporaryDirectory() as temporary:
        caught, is_bug = is_caught(Path(temporary), *planted), planted[1] != planted[2]
    print(
        f"{'failed' if caught else 'passed'}  {planted[0]}: {planted[2] if is_bug else 'no bug, as a control'}",
        flush=True,
    )
    missed += caught != is_bug
sys.exit(missed > 0)

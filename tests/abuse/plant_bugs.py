"""Plants one bug at a time in a copy of the checks, and sees that the tests fail: run it with .venv/bin/python."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
#: The file under probes/, the code, what replaces it, and the tests under tests/probes/ that should notice.
BUGS = [
    ("nvidia/health.py", "count > facts.threshold(MOST_ECC)", "count > facts.threshold(MOST_ECC) + 1", "nvidia"),
    ("nvidia/health.py", "now >= slowdown_c", "now > slowdown_c", "nvidia/test_health.py"),
    ("nvidia/driver.py", "numbers[0] > numbers[1]", "numbers[0] < numbers[1]", "nvidia/test_driver.py"),
    ("nvidia/masks.py", "int(digits[1]) < len(gpus)", "int(digits[1]) <= len(gpus)", "nvidia/test_masks.py"),
    ("wheel_fit.py", "built[:1] > supported[:1]", "built > supported", "test_wheel_fit.py"),
    ("python/stack.py", "version_numbers(torch) < (2, 3)", "version_numbers(torch) < (2, 4)", "python/test_stack.py"),
    ("shm.py", "elif shm.free_bytes < min(", "elif shm.size_bytes < min(", "test_limits.py"),
    ("kernel_log/rules.py", "old = not log.saved and ", "old = ", "test_kernel_log.py"),
    ("rdma.py", '"nvidia_peermem", "nv_peer_mem", ', '"nvidia_peermem", ', "test_interconnect.py"),
    (
        "gaudi/rules.py",
        "version_numbers(driver)[:2] != version_numbers(software)[:2]",
        "driver != software",
        "test_gaudi.py",
    ),
    ("amd.py", "out_of_reach=hidden", "out_of_reach=False", "test_amd.py"),
    (
        "disks.py",
        "min(facts.threshold(FEWEST_INODES), place.inodes / 10)",
        "facts.threshold(FEWEST_INODES)",
        "test_limits.py",
    ),
]


def is_caught(folder, file, code, bug, tests):
    """The copy comes before the installed package on the path of the command under test."""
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
for planted in [("shm.py", "import os\n", "import os\n", "test_limits.py"), *BUGS]:
    with tempfile.TemporaryDirectory() as temporary:
        caught, is_bug = is_caught(Path(temporary), *planted), planted[1] != planted[2]
    print(
        f"{'failed' if caught else 'passed'}  {planted[0]}: {planted[2] if is_bug else 'no bug, as a control'}",
        flush=True,
    )
    missed += caught != is_bug
sys.exit(missed > 0)

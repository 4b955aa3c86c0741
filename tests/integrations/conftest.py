import pytest

HOSTILE = 'x\n::error::forged ##[error]a ##vso[task.complete]b %0A|<b>&"\\ \x1b[2J [l](http://e.example) `c` ]]> \uffff'


@pytest.fixture
def troubled(two_gpus):
    """A run with a failure, a warning and something met, whose failure quotes hostile text from the machine."""
    (two_gpus.add_python() / "hostile.py").write_text(f"raise ImportError({HOSTILE!r})")
    two_gpus.gpus[1].update(remap_pending=1, uuid=two_gpus.gpus[1]["uuid"] + '"\\|}')
    two_gpus.configure("require = ['import:hostile', 'gpus>=2']")
    return two_gpus

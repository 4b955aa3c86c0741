import pytest

HOSTILE = 'x\n::error::forged ##[error]a ##vso[task.complete]b %0A|<b>&"\\ \x1b[2J [l](http://e.example) `c` ]]> \uffff'


@pytest.fixture
def failing(two_gpus):
    """A machine that gives a failure, a warning and a met requirement. The failure quotes hostile text."""
    (two_gpus.add_python() / "hostile.py").write_text(f"raise ImportError({HOSTILE!r})")
    two_gpus.gpus[1].update(remap_pending=1, uuid=two_gpus.gpus[1]["uuid"] + '"\\|}')
    two_gpus.configure("require = ['import:hostile', 'gpus>=2']")
    return two_gpus

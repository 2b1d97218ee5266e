import pytest
from harness import Driver


@pytest.fixture
def py(tmp_path):
    with Driver("py", tmp_path) as driver:
        yield driver


@pytest.fixture
def js(tmp_path):
    with Driver("js", tmp_path) as driver:
        yield driver


@pytest.fixture(params=["py", "js"])
def driver(request):
    return request.getfixturevalue(request.param)

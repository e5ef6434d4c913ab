import pytest

import restride as rs
from tests.support import internals


@pytest.fixture(params=["auto", "never", "always"])
def mode(request):
    rs.set_jit(request.param)
    internals.forget_plans()
    return request.param

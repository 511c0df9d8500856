import contextlib
import resource

import pytest

import echod
from limits import CASES, unsaved_daemon

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_input_past_a_limit_is_refused(tmp_path, case):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with unsaved_daemon() as daemon, contextlib.ExitStack() as stack:
        attempt, words = case(daemon, tmp_path, stack)
        with pytest.raises(echod.Error, match=words):
            attempt()

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelwright.gen import render
from kernelwright.ops.sizes import parse, symbol


@pytest.fixture
def threads_switch_in_collections():
    """As they do where some garbage has a finalizer."""
    threshold = gc.get_threshold()
    gc.callbacks.append(pause := lambda *_: time.sleep(1e-5))
    gc.set_threshold(50, 10**6)
    yield
    gc.set_threshold(*threshold)
    gc.callbacks.remove(pause)


def from_depth(depth, call):
    return from_depth(depth - 1, call) if depth else call()


def test_threads_parse_sizes_while_others_compile_templates(threads_switch_in_collections):
    def work(number):
        if number % 4 == 0:
            return render._render_own("sum", "${" + "1 + " * 60 + f"{number}}}", {}) == f"{60 + number}\n"
        size = sum(symbol(f"side{i}", 8) * number for i in range(30))
        return from_depth(number % 50, lambda: parse(str(size))) == size

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(200)))

import math
import threading
import time

import pytest

from kernelwright.backends import open_device
from kernelwright.tuner.locks import DeviceLock
from kernelwright.tuner.process import OutOfTime


def test_tuners_on_the_same_cores_take_turns_whatever_their_thread_counts():
    first, second = (DeviceLock(open_device(threads=threads), threading.Event()) for threads in (1, 2))
    with first.held(lambda: math.inf):
        deadline = time.monotonic() + 0.1
        with pytest.raises(OutOfTime), second.held(lambda: deadline):
            pass
    with second.held(lambda: math.inf):
        pass

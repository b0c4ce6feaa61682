import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from metadata_assets.core.combiner import Combiner
from metadata_assets.core.errors import PermanentError


class Doubler:
    """Refuses a call that has a negative number."""

    def __init__(self):
        self.calls = []

    def __call__(self, numbers):
        self.calls.append(list(numbers))
        if min(numbers) < 0:
            raise PermanentError("negative")
        return [2 * number for number in numbers]


def test_items_that_wait_share_one_call_and_each_gets_its_own_results():
    combiner = Combiner(double := Doubler())
    first, second = combiner.add([1, 2]), combiner.add([3])

    assert (second(), first()) == ([6], [2, 4])
    assert double.calls == [[1, 2, 3]]


def test_an_item_that_is_added_during_a_call_goes_with_the_next():
    began, may_end, double = threading.Event(), threading.Event(), Doubler()

    def slowly(numbers):
        began.set()
        may_end.wait(10)
        return double(numbers)

    combiner = Combiner(slowly)
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(combiner.add([1]))]
        began.wait(10)
        waiting += map(pool.submit, [combiner.add([2]), combiner.add([3])])
        may_end.set()

        assert [it.result() for it in waiting] == [[2], [4], [6]]
    assert double.calls == [[1], [2, 3]]


def test_an_error_reaches_only_the_caller_whose_item_caused_it():
    combiner = Combiner(Doubler())
    good, bad = combiner.add([1]), combiner.add([-1])

    assert good() == [2]
    with pytest.raises(PermanentError):
        bad()


def test_a_call_that_was_not_shared_is_not_repeated():
    combiner = Combiner(double := Doubler())

    with pytest.raises(PermanentError):
        combiner.add([-1])()
    assert double.calls == [[-1]]

import random
from contextlib import closing

from trialyard._util.disk_sort import DiskSort


def test_items_come_back_in_a_stable_order_from_many_runs(monkeypatch):
    monkeypatch.setattr("trialyard._util.disk_sort._RUN_BYTES", 5000)
    rng = random.Random(0)
    items = [(rng.randrange(50), rng.randbytes(rng.randrange(40))) for _ in range(1000)]
    with closing(DiskSort()) as sort:
        for key, data in items:
            sort.add(key, data)
        assert list(sort.items()) == sorted(items, key=lambda item: item[0])

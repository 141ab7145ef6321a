"""A page of trials is found by one of several indexes, and each must give what the filter means."""

import itertools
import random
from contextlib import closing

import pytest

from trialyard import pb
from trialyard.store.base import Changes, NewTrial
from trialyard.store.lineups import lineup_of
from trialyard.store.opening import open_store

CHOICES = {
    "state": [0, pb.TRIAL_STATE_RUNNING, pb.TRIAL_STATE_ENDED],
    "id_prefix": ["", "a", "b-1"],
    "actor": ["", "x"],
    "properties": [{}, {"rate": "1"}, {"rate": "1", "seed": "0"}],
}


def fill(opened, count):
    """Stores trials of random kinds, and returns them."""
    rng = random.Random(0)
    infos = [
        pb.TrialInfo(
            id=f"{rng.choice('ab')}-{number}",
            state=rng.choice(CHOICES["state"][1:]),
            end={"reason": pb.END_REASON_COMPLETED},
            actors=[{"label": rng.choice("xy")}],
            properties={key: rng.choice("01") for key in ("rate", "seed", "hidden") if rng.random() < 0.7},
        )
        for number in range(count)
    ]
    rows = [NewTrial(info.id, b"", b"", list(info.properties.items()), lineup_of(info)) for info in infos]
    changes = Changes()
    for number, info in zip(opened.writer.add(rows), infos, strict=True):
        changes.update(number, None, info)
    opened.writer.write(changes)
    return infos


def test_each_filter_pages_through_its_trials_in_both_directions_and_counts_them(store, monkeypatch):
    monkeypatch.setattr("trialyard.store.sqlite.reader._MOST_SORTED", 80)  # between the two prefixes' counts
    with closing(open_store(store)) as opened:
        infos = fill(opened, 200)
        for *chosen, without, oldest_first in itertools.product(*CHOICES.values(), ["", "hidden"], [False, True]):
            wanted = pb.TrialFilter(**dict(zip(CHOICES, chosen, strict=True)))
            expected = [
                info.id
                for info in (infos if oldest_first else reversed(infos))
                if wanted.state in (0, info.state)
                and info.id.startswith(wanted.id_prefix)
                and wanted.actor in ("", info.actors[0].label)
                and dict(wanted.properties).items() <= dict(info.properties).items()
                and without not in info.properties
            ]
            request = pb.ListTrialsRequest(
                filter=wanted, page_size=19, oldest_first=oldest_first, without_property=without, with_overview=True
            )
            pages = [opened.reader.page(request)]
            while pages[-1].next_page:
                request.page = pages[-1].next_page
                pages.append(opened.reader.page(request))
            assert [trial.id for page in pages for trial in page.trials] == expected, request
            assert (pages[0].overview.total, pages[0].overview.labels) == (len(expected), ["x", "y"])


@pytest.mark.parametrize("wanted", [{}, {"actor": "x"}, {"properties": {"rate": "1", "seed": "0"}}, {"id_prefix": "c"}])
def test_a_page_takes_no_more_work_in_a_larger_store(tmp_path, wanted):
    def instructions(count):
        with closing(open_store(tmp_path / f"{count}.db")) as opened:
            fill(opened, count)
            calls = []
            opened.reader._database.connection.set_progress_handler(lambda: calls.append(None), 1)
            opened.reader.page(pb.ListTrialsRequest(filter=wanted, page_size=5, oldest_first=True))
            return len(calls)

    assert 0 < instructions(2000) < 2 * instructions(200)

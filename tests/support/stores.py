"""Fills stores, and looks into their files."""

import sqlite3
from contextlib import closing

from commands import ROOT

import trialyard as ty
from trialyard import pb
from trialyard.client.results import wire_of
from trialyard.store.base import Changes, NewTrial
from trialyard.store.lineups import lineup_of

FORMAT_1 = ROOT / "tests/pinned/format-1.db"


def query(store, statement, *values):
    with closing(sqlite3.connect(store, isolation_level=None)) as database:
        return database.execute(statement, values).fetchall()


def everything(store):
    with ty.embedded(store=store) as client:
        return [
            (one, wire_of(one).result_only or [tick.to_json() for tick in client.trial(one.id).history()])
            for one in client.results()
        ]


def info_of(trial_id, state=pb.TRIAL_STATE_PENDING, game="chess", label="bot", **properties):
    actors = [{"name": "white", "label": label, "implementation": "engine"}]
    end = {"reason": pb.END_REASON_COMPLETED} if state == pb.TRIAL_STATE_ENDED else None
    return pb.TrialInfo(id=trial_id, state=state, environment=game, actors=actors, properties=properties, end=end)


def begin(store, trial_id, params=None, **about):
    info = info_of(trial_id, **about)
    params = pb.TrialParams(id=trial_id, **(params or {})).SerializeToString()
    row = NewTrial(trial_id, params, info.SerializeToString(), list(info.properties.items()), lineup_of(info))
    return store.writer.add([row], lambda *_: None)[0]


def step(text):
    return pb.Record(entries=[{"step": {"info": text}}]).SerializeToString()


def finish(store, number, trial_id, text="last", **about):
    changes = Changes(parts={number: step(text)})
    changes.update(number, None, info_of(trial_id, pb.TRIAL_STATE_ENDED, **about))
    store.writer.write(changes)


def add_trials(store, *ids, **about):
    for trial_id in ids:
        finish(store, begin(store, trial_id, **about), trial_id, **about)


def file_alone(store):
    """Returns the mark and the count of trials that the file has without its log."""
    with closing(sqlite3.connect(f"{store.as_uri()}?immutable=1", uri=True)) as alone:
        return alone.execute("SELECT mark, (SELECT count(*) FROM trials) FROM store").fetchone()


def stored_ids(store=None):
    with ty.embedded(store=store) as client:
        return {trial.id for trial in client.list()}

"""Records trials, and reads the files that are exported from them."""

import json

import trialyard as ty


def record(*trials):
    with ty.embedded() as client:
        return [
            handle.result()
            for params in trials
            for handle in client.start_many(params if isinstance(params, list) else [params])
        ]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]

"""Writes episodes as a Minari dataset, in a folder that appears whole or not at all."""

import functools
import itertools
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from trialyard.extras import require

require("minari", "minari")
require("h5py", "minari")

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from trialyard.datasets.episodes import Episode, actor_class_of
from trialyard.errors import InputError
from trialyard.exiting import unfinished_files
from trialyard.training.mapping import ArrayMapping

log = logging.getLogger("trialyard.datasets")


def write_minari(folder: Path, episodes: Iterator[Episode]) -> int:
    """Returns how many steps there are. With none, it writes nothing."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is there already, and Minari's datasets do not change: name a new one")
    if (first := next(episodes, None)) is None:
        return 0
    # Minari cannot find its own files under a relative path.
    partial = folder.absolute().with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    unfinished_files.add(partial)
    try:
        partial.mkdir(parents=True)
        mapping = ArrayMapping(actor_class_of(first))
        # JPEG, Minari's default for images, would change them.
        storage = MinariStorage.new(
            partial / "data", mapping.observation_space, mapping.action_space, jpeg_encoding=False
        )
        games, left_out = set[tuple[str, bool]](), set[str]()
        storage.update_episodes(_buffers(itertools.chain([first], episodes), mapping, games, left_out))
        storage.update_metadata({"dataset_id": _dataset_id(folder), "minari_version": minari.__version__})
        if len(games) == 1 and (spec := _env_spec(*games.pop())):
            storage.update_metadata({"env_spec": spec})
        steps = int(storage.total_steps)
        partial.replace(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}") from None
    finally:
        unfinished_files.discard(partial)
        shutil.rmtree(partial, ignore_errors=True)
    if left_out:
        log.warning(
            "Minari holds only infos that are numbers or text, alike at every step. These are left out where they are "
            "not: %s. ty.episodes has them all", ", ".join(sorted(left_out)),
        )  # fmt: skip
    return steps


def _buffers(
    episodes: Iterable[Episode], first: ArrayMapping, games: set[tuple[str, bool]], left_out: set[str]
) -> Iterator[Any]:
    mapping_of = functools.lru_cache(maxsize=64)(ArrayMapping)
    for episode in episodes:
        mapping = mapping_of(actor_class_of(episode))
        if (mapping.observation_space, mapping.action_space) != (first.observation_space, first.action_space):
            raise InputError(
                f"'{episode.actor.name}' in trial '{episode.trial.id}' has other spaces than the episodes before it, "
                "and a Minari dataset has one of each: choose a game, an actor or properties"
            )
        games.add((episode.trial.environment, bool(episode.trial.config)))
        yield EpisodeBuffer(
            seed=episode.seed if episode.seed is None or episode.seed < 2**64 else None,
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=episode.terminations,
            truncations=episode.truncations,
            infos=_stacked_infos(episode.infos, left_out),
        )


def _stacked_infos(infos: Sequence[Any], left_out: set[str]) -> dict[str, Any]:
    stacked: dict[str, Any] = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        values = [info.get(key) for info in infos]
        if not (isinstance(key, str) and key.strip(".") and "/" not in key):
            left_out.add(repr(key))
        elif all(isinstance(value, dict) for value in values):
            stacked[key] = _stacked_infos(values, left_out)
        elif all(isinstance(value, str) and "\0" not in value for value in values):
            stacked[key] = values
        elif all(isinstance(value, int | float | np.generic | np.ndarray) for value in values) and (
            len(set(map(np.shape, values))) == 1 and (array := np.array(values)).dtype.kind in "biuf" and array.size
        ):
            stacked[key] = array
        else:
            left_out.add(key)
    return stacked


def _dataset_id(folder: Path) -> str:
    """Its path under Minari's own folder, or else its name. Minari wants a version at the end."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser().resolve()
    path = folder.resolve()
    name = re.sub(r"[^-\w/]", "_", path.relative_to(root).as_posix() if root in path.parents else path.name)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def _env_spec(game: str, has_config: bool) -> str | None:
    """For `recover_environment`, where the name alone says how to make the game."""
    prefix, _, name = game.partition(":")
    spec = gymnasium.registry.get(name) if prefix == "gymnasium" and not has_config else None
    return spec.to_json() if spec and isinstance(spec.entry_point, str) else None

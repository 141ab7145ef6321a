"""Writes episodes as a Minari dataset, in a folder that appears whole or not at all."""

import functools
import itertools
import json
import logging
import os
import re
import shutil
import string
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard._util.imports import require

require("minari", "minari")
require("h5py", "minari")

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import DATASET_ID_RE
from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage
from minari.serialization import serialize_space

from trialyard._util.processes import unfinished_files
from trialyard.datasets.episodes import Episode, actor_class_of
from trialyard.errors import InputError
from trialyard.spec.spec import ActorClass
from trialyard.training.any_text import AnyText
from trialyard.training.mapping import ArrayMapping

log = logging.getLogger("trialyard.datasets")

_NAMES = "a name in HDF5 is not empty or '.', and has no '/' or NUL"
_OTHER_WAYS = "Export Parquet, or read ty.episodes"
_INEXACT_FROM = 2**53  # a float may round a whole number that is as large


def write_minari(folder: Path, episodes: Iterator[Episode]) -> int:
    """Writes episodes to a new folder, and returns how many steps they have. With none, it writes nothing."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is there already, and Minari's datasets do not change: name a new one")
    dataset_id = _dataset_id(folder)
    if (first := next(episodes, None)) is None:
        return 0
    actor_class = actor_class_of(first)
    observation_space, action_space = _spaces_of(actor_class)
    findings = _Findings()
    # Minari cannot find its own files under a relative path.
    partial = folder.absolute().with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    unfinished_files.add(partial)
    try:
        partial.mkdir(parents=True)
        # JPEG, Minari's default for images, would change them.
        storage = MinariStorage.new(partial / "data", observation_space, action_space, jpeg_encoding=False)
        storage.update_episodes(_buffers(itertools.chain([first], episodes), actor_class, findings))
        marks = [{"infos_missing_at_reset": keys} for keys in findings.missing_at_reset.values()]
        storage.update_episode_metadata(marks, findings.missing_at_reset)
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        if len(findings.games) == 1:
            game, has_config = findings.games.pop()
            if spec := _env_spec(game, has_config):
                storage.update_metadata({"env_spec": spec})
        steps = int(storage.total_steps)
        if _has_any_text(actor_class):
            _widen_texts(partial / "data" / METADATA_FILE_NAME, actor_class, findings)
        partial.replace(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}") from None
    finally:
        unfinished_files.discard(partial)
        shutil.rmtree(partial, ignore_errors=True)
    if findings.left_out:
        log.warning(
            "Minari holds only infos that are numbers or text, alike at every step, and %s. "
            "These are left out where that is not so: %s. ty.episodes has them all",
            _NAMES,
            ", ".join(sorted(findings.left_out)),
        )
    return steps


class _Text(gymnasium.spaces.Text):
    """A Text space that gives Minari its characters in their own order.

    Minari stores `characters`, which Gymnasium sorts.
    """

    @property
    def characters(self) -> str:
        return "".join(self.character_list)


def _has_any_text(actor_class: ActorClass) -> bool:
    spaces = actor_class.observation_space, actor_class.action_space
    return any(getattr(space, "has_any_text", False) for space in spaces)


def _widen_texts(path: Path, actor_class: ActorClass, findings: "_Findings") -> None:
    """Gives each space of any text the length and the characters that the dataset's texts have turned out to need.

    Minari wants its spaces before the first episode, and has no method that changes them.
    """
    text = _Text(findings.longest_text, min_length=0, charset="".join(sorted(findings.characters)))
    mapping = ArrayMapping(actor_class)
    metadata = json.loads(path.read_text())
    metadata["observation_space"] = serialize_space(_for_minari(mapping.observation_space, text))
    metadata["action_space"] = serialize_space(_for_minari(mapping.action_space, text))
    path.write_text(json.dumps(metadata))


def _for_minari(space: Any, any_text: Any = None) -> Any:
    """Returns the space as Minari must be given it. Raises InputError if Minari cannot hold its values.

    Minari knows only Gymnasium's Text, so `any_text` stands for other spaces of strings.
    """
    if isinstance(space, AnyText):
        return _Text(1) if any_text is None else any_text
    if isinstance(space, gymnasium.spaces.Dict):
        for key in space.spaces:
            if not _is_name(key):
                raise InputError(f"Minari cannot hold the key {key!r} of a Dict space: {_NAMES}. {_OTHER_WAYS}")
        return gymnasium.spaces.Dict([(key, _for_minari(member, any_text)) for key, member in space.spaces.items()])
    if isinstance(space, gymnasium.spaces.Tuple):
        return gymnasium.spaces.Tuple([_for_minari(member, any_text) for member in space.spaces])
    if isinstance(space, gymnasium.spaces.Text):
        return _Text(space.max_length, min_length=space.min_length, charset="".join(space.character_list))
    if 0 in space.shape:
        raise InputError(f"Minari cannot hold the space {space}, whose arrays are empty. {_OTHER_WAYS}")
    return space


def _is_name(key: object) -> bool:
    """Returns whether a key can be a name in HDF5."""
    return isinstance(key, str) and key not in ("", ".") and "/" not in key and "\0" not in key


def _has_nul(values: Any) -> bool:
    """Says whether any text among stacked values has a NUL, at which HDF5's strings end."""
    return any("\0" in text for text in _texts_in(values))


def _texts_in(values: Any) -> Iterator[str]:
    if isinstance(values, str):
        yield values
    elif isinstance(values, dict):
        yield from _texts_in(list(values.values()))
    elif isinstance(values, list | tuple):
        for part in values:
            yield from _texts_in(part)


@functools.lru_cache(maxsize=64)
def _spaces_of(actor_class: ActorClass) -> tuple[Any, Any]:
    """Returns an actor class's observation and action spaces, as Minari must be given them."""
    mapping = ArrayMapping(actor_class)
    return _for_minari(mapping.observation_space), _for_minari(mapping.action_space)


@functools.lru_cache(maxsize=64)
def _stored_spaces(actor_class: ActorClass) -> list[Any]:
    """Returns the spaces as Minari stores them. Gymnasium's `==` overlooks a Text's order, and close bounds."""
    return [serialize_space(space, to_string=False) for space in _spaces_of(actor_class)]


@dataclass
class _Findings:
    """The facts that are learnt of the episodes as they are written."""

    games: set[tuple[str, bool]] = field(default_factory=set)
    """Each game's name, and whether it had a config."""
    left_out: set[str] = field(default_factory=set)
    """The paths of the infos that Minari cannot hold."""
    missing_at_reset: dict[int, list[str]] = field(default_factory=dict)
    """The paths of the infos that only the reset lacked, by the episode's number."""
    longest_text: int = 1
    characters: set[str] = field(default_factory=lambda: set(string.ascii_letters + string.digits + " "))


def _buffers(episodes: Iterable[Episode], first: ActorClass, findings: _Findings) -> Iterator[Any]:
    """Yields each episode in Minari's form. It refuses any whose spaces differ from those of the `first` class."""
    for number, episode in enumerate(episodes):
        who = f"'{episode.actor.name}' in trial '{episode.trial.id}'"
        actor_class = actor_class_of(episode)
        if actor_class is not first and _stored_spaces(actor_class) != _stored_spaces(first):
            raise InputError(
                f"{who} has other spaces than the episodes before it, "
                "and a Minari dataset has one of each: choose a game, an actor or properties"
            )
        if _has_nul((episode.observations, episode.actions)):
            raise InputError(f"{who} has a text with a NUL character, which Minari cannot hold. {_OTHER_WAYS}")
        findings.games.add((episode.trial.environment, bool(episode.trial.config)))
        for text in set(_texts_in((episode.observations, episode.actions))):
            findings.longest_text = max(findings.longest_text, len(text))
            findings.characters.update(text)
        missing_at_reset: list[str] = []
        infos = _stacked_infos(episode.infos, "", findings.left_out, missing_at_reset)
        if (vectors := episode.reward_vectors) is not None:
            infos["trialyard_reward_vector"] = np.concatenate([np.zeros_like(vectors[:1]), vectors])
        if missing_at_reset:
            findings.missing_at_reset[number] = missing_at_reset
        yield EpisodeBuffer(
            seed=episode.seed if episode.seed is None or episode.seed < 2**64 else None,
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=episode.terminations,
            truncations=episode.truncations,
            infos=infos | {"trialyard_played_by": ["", *episode.played_by.tolist()]},
        )


def _stacked_infos(
    infos: Sequence[Any], prefix: str, left_out: set[str], missing_at_reset: list[str]
) -> dict[str, Any]:
    """Stacks each key's values, one for each observation. `prefix` is the path of these infos within the whole.

    It adds a key's path to `left_out` if Minari cannot hold its values, and to `missing_at_reset` if only the first
    info lacks it.
    """
    stacked: dict[str, Any] = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        if not _is_name(key):
            left_out.add(f"{prefix}{key!r}")
            continue
        at_reset, *at_steps = (info.get(key) for info in infos)
        if isinstance(at_reset, dict | None) and all(isinstance(value, dict) for value in at_steps):
            stacked[key] = _stacked_infos([at_reset or {}, *at_steps], f"{prefix}{key}/", left_out, missing_at_reset)
            continue
        column = _column(at_steps if at_reset is None else [at_reset, *at_steps])
        if column is None:
            left_out.add(prefix + key)
        elif at_reset is None:
            stacked[key] = _after_placeholder(column)
            missing_at_reset.append(prefix + key)
        else:
            stacked[key] = column
    return stacked


def _column(values: list[Any]) -> Any:
    """Returns the values as a list of texts or as one array, or None if neither holds them as they are."""
    if all(isinstance(value, str) for value in values):
        return None if _has_nul(values) else values
    try:
        array = np.array(values)
    except ValueError:  # their shapes differ
        return None
    if array.dtype.kind not in "biuf" or not array.size:
        return None
    if array.dtype.kind == "f" and (np.abs(array.astype(np.float64)) >= _INEXACT_FROM).any():
        # A large integer among floats may have been rounded.
        originals = np.array(values, object)
        if (originals != array.astype(object))[~np.isnan(array)].any():
            return None
    return array


def _after_placeholder(column: Any) -> Any:
    """Puts a placeholder before a column, since Minari's readers take an info's place for its observation's."""
    if isinstance(column, list):
        return ["", *column]
    placeholder = np.full_like(column[:1], np.nan if column.dtype.kind == "f" else 0)
    return np.concatenate([placeholder, column])


def _dataset_id(folder: Path) -> str:
    """Returns a dataset's id: its path under Minari's own folder, or else its name with a version.

    Raises InputError for a path there that is no id, since one such folder stops Minari from listing any dataset.
    """
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    # Minari follows links, so the folder is in its own if either the written or the real path is.
    for locate in (os.path.abspath, os.path.realpath):
        path = Path(locate(folder))
        if path.is_relative_to(locate(root)):
            return _checked_id(path.relative_to(locate(root)), root)
    name = re.sub(r"[^-\w]", "_", folder.resolve().name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"


def _checked_id(path: Path, root: Path) -> str:
    """Returns a path under Minari's folder as a dataset's id. Raises InputError if Minari could not list it."""
    parsed = DATASET_ID_RE.fullmatch(path.as_posix())
    if not (parsed and parsed["version"]):
        raise InputError(
            f"Minari cannot list a dataset at {root / path}. In its folder, write [NAMESPACE/]NAME-vN, such as "
            "mine-v0, in letters, digits, _ and -. A namespace has two characters or more"
        )
    for namespace in path.parents:
        if namespace.name == "data" or (root / namespace / "data").exists():
            raise InputError(
                f"Minari cannot list a dataset at {root / path}, since it takes any folder that has one named 'data' "
                "for a dataset: choose another namespace"
            )
    return path.as_posix()


def _env_spec(game: str, has_config: bool) -> str | None:
    """Returns Gymnasium's spec as JSON, for `recover_environment`, if the name alone says how to make the game."""
    prefix, _, name = game.partition(":")
    spec = gymnasium.registry.get(name) if prefix == "gymnasium" and not has_config else None
    return spec.to_json() if spec and isinstance(spec.entry_point, str) else None

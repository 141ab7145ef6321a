"""Parses YAML into values that remember their line.

Scalars stay text, since only the reader knows whether `no` is a name or a truth value.
"""

import os
import re
from collections.abc import Collection
from typing import Any

import yaml

from trialyard.errors import InputError, choose_from
from trialyard.limits import FILE_DEPTH, FILE_VALUES, TooDeepError

_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
_REFERENCE = re.compile(r"([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)


class Text(str):
    """A scalar of a document, with its line. A `quoted` one is never taken for a number or a truth value by `plain`."""

    line: int | None = None
    quoted = False


class Table(dict[str, Any]):
    """A mapping of a document, with its line."""

    line: int | None = None


class Items(list[Any]):
    """A list of a document, with its line."""

    line: int | None = None


def line_of(value: object) -> int | None:
    """Returns the line that a value was parsed from, or None if it is not from a document."""
    return value.line if isinstance(value, Text | Table | Items) else None


def mistake(value: object, cause: str) -> InputError:
    """Returns an InputError with this cause, at the line of `value` if that has one."""
    return InputError(cause, line=line_of(value))


def check_keys(table: Collection[str], known: Collection[str], where: str) -> None:
    """Raises InputError for the first key that is not known. `where` is what the error calls the mapping."""
    for key in table:
        if key not in known:
            raise mistake(key, f"unknown key '{key}' in {where}; {choose_from(key, known)}")


def parse(text: str, *, variables: bool = True, unread: Collection[str] = ()) -> Any:
    """Parses a YAML document into `Table`, `Items`, `Text` and None. Raises InputError.

    `variables` says whether `${NAME}` is replaced from the environment. `unread` has the dotted paths of keys whose
    values are dropped, so that nothing in them can be a mistake.
    """
    try:
        node = yaml.compose(text, _BoundedLoader)
        for path in unread:
            _drop(node, path.split("."))
        return None if node is None else _Converter(variables).convert(node, 0)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        if "'\\t'" in cause:
            cause = "it has a tab where only spaces may stand"
        raise InputError(f"this is not valid YAML: {cause}", line=mark.line + 1 if mark else None) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"YAML does not allow the character {chr(error.character)!r}", line=line) from None
    except RecursionError:
        raise TooDeepError() from None


def check_nesting(value: Any, line: int | None = None) -> None:
    """Refuses plain data that is nested deeper than a file may be, since most code that reads it is recursive."""
    level = [value]
    for _ in range(FILE_DEPTH.value + 1):
        # Each container counts once, by identity, since data from Python may hold one list many times, or itself.
        containers = {id(member): member for member in level if isinstance(member, dict | list | tuple)}
        level = []
        for container in containers.values():
            level.extend(container.values() if isinstance(container, dict) else container)
        if not level:
            return
    raise TooDeepError(line)


def _drop(node: yaml.Node | None, path: list[str]) -> None:
    """Removes the key at this path from a YAML node. A list on the way has it removed from every item."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _drop(item, path)
    elif isinstance(node, yaml.MappingNode):
        if len(path) == 1:
            node.value = [(key, value) for key, value in node.value if key.value != path[0]]
        else:
            for key, value in node.value:
                if key.value == path[0]:
                    _drop(value, path[1:])


def parse_value(text: str) -> Any:
    """Parses the VALUE of a KEY=VALUE argument: a YAML list or mapping, or else the text as it is."""
    return parse(text, variables=False) if text[:1] in ("[", "{") else Text(text)


def as_written(text: str) -> Text:
    """Returns a value that stays text, even if it looks like a number or a list."""
    value = Text(text)
    value.quoted = True
    return value


def plain(value: Any) -> Any:
    """Converts parsed values to ordinary Python ones, for a reader that has no types to go by.

    Unquoted text that looks like a number, `true`, `false` or `null` becomes that value.
    """
    if isinstance(value, dict):
        return {str(key) if isinstance(key, str) else key: plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [plain(member) for member in value]
    if not isinstance(value, Text):
        return value
    if not value.quoted:
        words = {"true": True, "false": False, "null": None}
        if value.lower() in words:
            return words[value.lower()]
        if re.fullmatch(r"[-+]?(0|[1-9]\d*)", value):
            return _whole_number(value)
        if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", value):
            return float(value)
    return str(value)


def _whole_number(digits: Text) -> int:
    try:
        return int(digits)
    except ValueError:  # Python limits the digits, since reading them takes quadratic time
        raise mistake(digits, f"a number of {len(digits):,} digits is too long: put quotes around text") from None


class _BoundedLoader(yaml.SafeLoader):
    """A YAML loader that stops at the limit of values.

    Refusing a file then costs no more than reading one that is at the limit.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values_left = FILE_VALUES.value

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise InputError(f"it is over {FILE_VALUES.name()}", line=self.line + 1)
        return super().compose_node(parent, index)


class _Converter:
    """Turns YAML nodes into values that have their line. It expands aliases, within the limits of a file."""

    def __init__(self, variables: bool) -> None:
        self._variables = variables
        self._most_values = FILE_VALUES.value
        self._deepest = FILE_DEPTH.value
        self._count = 0

    def convert(self, node: yaml.Node, depth: int) -> Any:
        line = node.start_mark.line + 1
        self._count += 1
        if self._count > self._most_values:
            raise InputError(f"with its aliases expanded, it is over {FILE_VALUES.name()}", line=line)
        if depth > self._deepest:
            raise TooDeepError(line)
        value: Text | Table | Items
        if isinstance(node, yaml.MappingNode):
            value = self._table(node, depth)
        elif isinstance(node, yaml.SequenceNode):
            value = Items(self.convert(item, depth + 1) for item in node.value)
        elif node.tag.endswith(":null"):
            return None
        else:
            value = Text(_with_variables(node.value, line) if self._variables else node.value)
            value.quoted = isinstance(node, yaml.ScalarNode) and bool(node.style)
        value.line = line
        return value

    def _table(self, node: yaml.MappingNode, depth: int) -> Table:
        """Converts a mapping, and refuses a repeated key. Its own keys win over those that `<<` merges in."""
        table = Table()
        inherited = Table()
        for key_node, value_node in node.value:
            key = self.convert(key_node, depth + 1)
            value = self.convert(value_node, depth + 1)
            if not isinstance(key, Text):
                raise InputError("a key must be a word", line=key_node.start_mark.line + 1)
            if key_node.tag.endswith(":merge"):
                parents = value if isinstance(value, list) else [value]
                for parent in reversed(parents):  # in YAML, an earlier parent wins
                    if not isinstance(parent, Table):
                        raise mistake(key, "'<<' takes a mapping, or a list of them")
                    inherited.update(parent)
            elif key in table:
                first = next(known for known in table if known == key)
                raise mistake(key, f"the key '{key}' is given twice; the first is on line {line_of(first)}")
            else:
                table[key] = value
        return Table({**inherited, **table})


def _with_variables(text: str, line: int) -> str:
    """Returns the text with each `${NAME}` and `${NAME:-default}` replaced from the environment."""
    # The search stops at the last closing brace. From each "${" after that, it would run to the end in vain.
    end = text.rfind("}") + 1
    return _VARIABLE.sub(lambda match: _expand(match, line), text[:end]) + text[end:]


def _expand(match: re.Match[str], line: int) -> str:
    """Returns the text that stands for one `${...}`."""
    written = match[0]
    is_escaped, content = match.groups()
    if is_escaped:  # "$${" is a literal "${"
        return written[1:]
    reference = _REFERENCE.fullmatch(content)
    if not reference:
        raise InputError(f"cannot read {written}: write ${{NAME}} or ${{NAME:-default}}", line=line)
    name, default = reference.groups()
    value = os.environ.get(name) or default
    if value is None:
        raise InputError(f"the environment variable {name} is not set, and {written} gives no default", line=line)
    return value

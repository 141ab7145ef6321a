"""The check of style finds what it is for. CI runs it on the source."""

import pytest

from scripts import check_style


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("a, b = 1, 2", "one assignment"),
        ("a = b = 0", "one assignment"),
        ("a = [1, 2]  # fmt: " + "skip", "formatter"),
        ("for a in b if c else ():\n    pass", "condition"),
        ("Join(1, 2, 3, 4, 5)", "keywords"),
        ("def bind():\n    pass", "say what bind does"),
        ('def bind():\n    """Before anyone is bound."""', "begin the docstring"),
        ('class Step:\n    """A step."""\n    done: bool', "explain done"),
        ('class Step:\n    """A step."""\n    def count(self) -> int:\n        """Counts."""', "returns"),
    ],
)
def test_each_rule_is_checked(source, advice, tmp_path):
    (path := tmp_path / "module.py").write_text(source)
    ((_, found),) = check_style.findings_in(path, {"Join"}, {"Step"})
    assert advice in found


def test_plain_code_passes(tmp_path):
    (path := tmp_path / "module.py").write_text('def bind(seat):\n    """Binds a seat."""\n    a, b = seat\n')
    assert check_style.findings_in(path, {"Join"}, {"Step"}) == []

"""The user's words for columns, terms, levels and causes, in tables and figures."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from jointsurv.errors import OptionError, choices

WRAPPED = re.compile(r"I\((.*)\)|C\((.*?)(?:, (?:contr\.|levels=|contrasts=).*)?\)")
CURVE = re.compile(r"(ns|bs|cr|poly)\((.*?)(?:, (?:\d|df=|knots=|degree=).*)?\)")
FEATURE = re.compile(r"(slope|area)\(([^=]*)\)")


def _key(name: Any) -> Any:
    """A name without the spacing and quotes in which two spellings of it may differ."""
    if isinstance(name, tuple):
        return tuple(map(_key, name))
    name = int(name) if isinstance(name, float) and name.is_integer() else name
    return re.sub(r"[\s`]", "", str(name)).replace('"', "'").replace("^", "**")


class Labels:
    """Looks up names in the mapping that a user gave as `option`, and notes which were used."""

    def __init__(self, given: Mapping[Any, Any] | None, option: str = "labels") -> None:
        if not isinstance(given, Mapping | None):
            raise OptionError(f"{option}= takes a dictionary by name, not {type(given).__name__}.")
        self.option, self.given = option, dict(given or {})
        self.keys = {_key(name): name for name in self.given}
        self.asked: dict[Any, Any] = {}

    def get(self, name: Any, default: Any = None) -> Any:
        """What was given for exactly this name."""
        self.asked[key := _key(name)] = name
        return self.given[self.keys[key]] if key in self.keys else default

    def __call__(self, name: Any) -> str:
        """The label of a column or an expression; by default, itself without formula syntax."""
        if (label := self.get(name)) is not None:
            return str(label)
        text = str(name)
        if found := WRAPPED.fullmatch(text):
            return self(found[1] or found[2])
        if found := CURVE.fullmatch(text):
            return self(found[2])
        if found := FEATURE.fullmatch(text):
            return f"{found[1]} of {self(found[2])}"
        if "(" not in text and not re.search(r" [-+*/<>=!]+ ", text):
            return text.replace("`", "")
        names = r"""'[^']*'|"[^"]*"|`[^`]*`|\b[^\W\d][\w.]*\b(?![(=.])"""
        return re.sub(names, lambda found: str(self.get(found[0], found[0].strip("`"))), text)

    def level(self, name: Any, level: Any) -> str:
        """The label of a level, given for the pair `(name, level)` or for the level anywhere."""
        found = WRAPPED.fullmatch(str(name))
        bare = (found[1] or found[2]) if found else name
        return str(self.get((name, level), self.get((bare, level), self.get(level, level))))

    def check(self, columns: Collection[Any] = ()) -> None:
        """Refuse a key that seems misspelt, given the data's `columns`, or keys that all miss.

        Others may go unused, so that one mapping serves every table and figure of a paper.
        """
        unused = [key for key in self.keys if key not in self.asked]
        valid = [name for name in self.asked.values() if isinstance(name, str)]
        bare = [key for key in self.asked if isinstance(key, str) and key not in self.keys]
        known = set(map(_key, columns))
        for key in unused:
            words = set(re.findall(r"[^\W\d][\w.]*", str(key)))
            if key in known or words & known:
                continue
            misspelt = known and get_close_matches(str(key).lower(), map(str.lower, bare), 1, 0.8)
            if misspelt or len(unused) == len(self.keys) and not known & set(self.keys):
                name = self.keys[key]
                raise OptionError(
                    f"{self.option}= has the key {name!r}, which names nothing here. "
                    + choices(name, valid)
                )

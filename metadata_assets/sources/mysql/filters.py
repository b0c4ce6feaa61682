"""Applies a recipe's patterns, and warns of one that was written for other names than it gets."""

import re

from metadata_assets.core.config.base import Pattern
from metadata_assets.core.model.report import Report


class Filter:
    """The pattern under `key`, which is matched against names of a `form` such as `db.table`."""

    def __init__(self, key: str, pattern: Pattern, form: str) -> None:
        self._key = key
        self._pattern = pattern
        self._form = form
        flags = re.IGNORECASE if pattern.ignoreCase else 0
        self._unmatched = {re.compile(rule, flags) for rule in (*pattern.allow, *pattern.deny)}
        self._meant: dict[re.Pattern[str], str] = {}
        """For a rule that matches only the end of a name, that name."""
        self._first_name = ""
        self._allowed_any = False
        self._allow = Pattern(allow=pattern.allow, ignoreCase=pattern.ignoreCase)

    def admits(self, *parts: str) -> bool:
        self.note(*parts)
        return self._pattern.admits(".".join(parts))

    def note(self, *parts: str, for_deny_only: bool = False) -> None:
        """Notes which rules match this name."""
        name = ".".join(parts)
        if not for_deny_only:
            self._first_name = self._first_name or name
            self._allowed_any = self._allowed_any or self._allow.admits(name)
        for rule in list(self._unmatched):
            if for_deny_only and rule.pattern not in self._pattern.deny:
                continue
            if rule.match(name):
                self._unmatched.remove(rule)
            elif any(rule.match(".".join(parts[start:])) for start in range(1, len(parts))):
                self._meant.setdefault(rule, name)

    def warn(self, report: Report) -> None:
        """Warns of rules that matched nothing. Call it once every name has been noted."""
        how = f"It is matched against {self._form}, from the start"
        meant = {rule: name for rule, name in self._meant.items() if rule in self._unmatched}
        for rule, name in meant.items():
            report.warn(
                f"The rule `{rule.pattern}` in `{self._key}` matches nothing. {how}, "
                f"as in `{name}`."
            )
        if self._first_name and self._pattern.allow and not self._allowed_any and not meant:
            report.warn(f"`{self._key}` allows nothing. {how}, as in `{self._first_name}`.")

"""From an audit's entry in a job's settings to the audit."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, TypedDict

from vestige.audits.audit import Audit
from vestige.errors import VestigeError
from vestige.own import OwnClass
from vestige.settings.problems import validated


class Declared(TypedDict):
    kind: str  # module:Class, or a user's file.py:Class
    options: dict[str, Any]


def load_audit(declared: Declared, own: Sequence[OwnClass]) -> Audit:
    kind, users = declared["kind"], {each.reference: each for each in own}
    found = users[kind].load() if kind in users else resolve_name(kind)
    if not issubclass(found, Audit):
        raise VestigeError(f"{kind} has to be a subclass of vestige.audits.audit.Audit.")
    audit: Audit = validated(found, declared["options"], f"The audit {kind}")
    return audit

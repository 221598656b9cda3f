"""A run's rights as lists that an adapter can put into its agent's own settings."""

import os

from acp_broker.access.globs import absolute
from acp_broker.access.paths import list_folder, names_settings, real
from acp_broker.access.rights import Rights

_SETTINGS = (".git", ".claude", ".codex", ".gemini", ".opencode", ".agents", ".mcp.json", "opencode.json")


def placeholders_of(rights: Rights) -> dict[str, object]:
    boundary = rights.boundary
    hidden = [*map(str, boundary.concealed), *map(str, boundary.with_secrets)]
    settings = {*_SETTINGS, *filter(names_settings, list_folder(boundary.root))}
    return {
        "home": str(boundary.toolchains.home),
        "readable": [str(path) for path in dict.fromkeys(map(real, boundary.visible)) if path.exists()],
        "writable": [] if rights.access == "read" else [str(boundary.root)],
        "secret_paths": [path for path in hidden if boundary.shows(real(os.path.dirname(path)))],
        "hidden": [absolute(rule.glob, boundary.root) for rule in rights.hide],
        "protected": [
            *(str(boundary.root / name) for name in sorted(settings) if rights.access != "read"),
            *(absolute(rule.glob, boundary.root) for rule in rights.protect),
            *([str(boundary.root)] if rights.access == "read" else []),
        ],
        "hosts": list(rights.allow_hosts),
    }

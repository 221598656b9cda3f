"""The environment variables that must lead to a copy, for commands to run its code and not the checkout's."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_NAMES_FOLDERS = re.compile(r"[A-Z_]*PATH|VIRTUAL_ENV|CONDA_PREFIX|UV_PROJECT_ENVIRONMENT|CARGO_TARGET_DIR|GEM_HOME")
GITS_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
"""A hook has these, and they would lead git from a copy to the user's repository."""
_EDITABLE_INSTALLS = ("*.pth", "__editable__*.py", "_editable_impl*.py")


def variables_for(copy: Path, origins: Sequence[Path], env: Mapping[str, str]) -> dict[str, str]:
    """Those that differ from `env`. `origins` are the checkout that it is a copy of, and that one's own."""

    def relocated(entry: str) -> str:
        # The last part may be a link, as an environment's `python` is.
        path = Path(os.path.realpath(os.path.dirname(entry)), os.path.basename(entry))
        inside = (
            path.relative_to(origin) for origin in origins if os.path.isabs(entry) and path.is_relative_to(origin)
        )
        return next((str(copy / name) for name in inside if os.path.lexists(copy / name)), entry)

    found = {
        name: os.pathsep.join(map(relocated, value.split(os.pathsep)))
        for name, value in env.items()
        if _NAMES_FOLDERS.fullmatch(name)
    }
    # An environment outside the checkout is not copied, so what it has installed from there is put before it.
    sources = _editable_sources(found.get("PATH", ""), copy, origins)
    if first := list(dict.fromkeys(map(relocated, sources))):
        found["PYTHONPATH"] = os.pathsep.join(filter(None, [found.get("PYTHONPATH"), *first]))
    return {name: value for name, value in found.items() if value != env.get(name)}


def _editable_sources(search_path: str, copy: Path, origins: Sequence[Path]) -> Iterator[str]:
    pattern = re.compile(
        rf"""(?:{"|".join(re.escape(str(origin)) for origin in origins)})(?:/[^'"\r\n]*)?(?=['"\r\n]|\Z)"""
    )
    on_path = (Path(entry).parent for entry in search_path.split(os.pathsep) if os.path.isabs(entry))
    prefixes = (*on_path, copy / ".venv", copy / "venv", Path.home() / ".local")
    for prefix in dict.fromkeys(Path(os.path.realpath(each)) for each in prefixes):
        for packages in () if prefix.is_relative_to(copy) else prefix.glob("lib/python3*/*-packages"):
            for file in (file for glob in _EDITABLE_INSTALLS for file in packages.glob(glob)):
                with suppress(OSError):
                    paths = pattern.findall(file.read_text(errors="replace"))
                    # A finder names each package itself.
                    yield from paths if file.suffix == ".pth" else map(_above_package, paths)


def _above_package(path: str) -> str:
    return os.path.dirname(path.removesuffix("/__init__.py"))

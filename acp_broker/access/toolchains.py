"""What a command may read beside the project: the system, and the user's toolchains and package caches."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from acp_broker.access.paths import real

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix /gnu /snap /sys /run/current-system /home/linuxbrew
    /var/lib/dpkg /var/lib/rpm /var/cache/fontconfig /System /Library /Applications
"""
_TOOLCHAINS = """
    ~/.pyenv $PYENV_ROOT ~/.local/lib ~/.local/pipx ~/.rye ~/.pixi/envs ~/.conda/envs $CONDA_PREFIX $VIRTUAL_ENV
    ~/.nvm/versions ~/.volta ~/.fnm ~/.rustup $RUSTUP_HOME ~/sdk $GOROOT $JAVA_HOME ~/.sdkman/candidates ~/.jdks
    ~/.asdf $ASDF_DATA_DIR ~/.tool-versions ~/.rbenv ~/.rvm ~/.ghcup ~/.opam ~/.swiftly ~/.bun/install/global
    $XDG_DATA_HOME/uv/python $XDG_DATA_HOME/uv/tools $XDG_DATA_HOME/pipx $XDG_DATA_HOME/virtualenvs $XDG_DATA_HOME/fnm
    $XDG_DATA_HOME/mise $XDG_DATA_HOME/pypoetry $XDG_DATA_HOME/pnpm $XDG_DATA_HOME/gem
    $XDG_CONFIG_HOME/git/ignore $XDG_CONFIG_HOME/git/attributes ~/.gitignore ~/.gitignore_global
    $SSL_CERT_FILE $SSL_CERT_DIR $REQUESTS_CA_BUNDLE $CURL_CA_BUNDLE $NODE_EXTRA_CA_CERTS $PIP_CERT
"""
# A build needs what these hold.
_PACKAGE_STORES = """
    $CARGO_HOME/registry $CARGO_HOME/git $GOPATH/pkg $GOMODCACHE ~/.m2/repository ~/.m2/wrapper ~/.gradle/caches
    ~/.gradle/wrapper ~/.nuget/packages $XDG_DATA_HOME/pnpm/store $XDG_CACHE_HOME/pypoetry $XDG_CACHE_HOME/node
    $XDG_CACHE_HOME/ms-playwright $XDG_CACHE_HOME/puppeteer $XDG_CACHE_HOME/Cypress $XDG_CACHE_HOME/huggingface/hub
"""
# These only save time.
_CACHES = """
    $XDG_CACHE_HOME/pip $PIP_CACHE_DIR $XDG_CACHE_HOME/uv $UV_CACHE_DIR $XDG_CACHE_HOME/pre-commit ~/.npm/_cacache
    ~/.npm/_npx $npm_config_cache $XDG_CACHE_HOME/yarn ~/.yarn/berry $XDG_CACHE_HOME/pnpm ~/.bun/install/cache
    $XDG_CACHE_HOME/deno $XDG_CACHE_HOME/go-build $GOCACHE $XDG_CACHE_HOME/ccache $CARGO_TARGET_DIR
"""
_CREDENTIALS = """
    ~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.kube ~/.docker ~/.netrc ~/.git-credentials ~/.pypirc ~/.pgpass ~/.password-store
    ~/.claude ~/.claude.json $CLAUDE_CONFIG_DIR ~/.codex $CODEX_HOME ~/.gemini ~/.hermes $XDG_DATA_HOME/opencode
    $XDG_CONFIG_HOME/opencode $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/acp-broker
    $XDG_CONFIG_HOME/git/credentials $XDG_DATA_HOME/keyrings $XDG_CACHE_HOME/huggingface/token ~/.gem/credentials
    $XDG_DATA_HOME/gem/credentials $CARGO_HOME/credentials $CARGO_HOME/credentials.toml ~/.m2/settings.xml
    ~/.gradle/gradle.properties ~/Library/Keychains $GOOGLE_APPLICATION_CREDENTIALS $ACP_BROKER_CONFIG
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/pki/tls/private /etc/krb5.keytab
    /etc/apt/auth.conf /etc/apt/auth.conf.d /etc/NetworkManager /etc/wireguard /etc/letsencrypt /etc/environment
"""
# Tools need these, and people keep tokens in them.
_SETTINGS = """
    ~/.gitconfig $XDG_CONFIG_HOME/git/config $GIT_CONFIG_GLOBAL ~/.npmrc ~/.yarnrc.yml $XDG_CONFIG_HOME/pip/pip.conf
    ~/.pip/pip.conf $PIP_CONFIG_FILE /etc/pip.conf $XDG_CONFIG_HOME/uv/uv.toml $CARGO_HOME/config.toml
    $XDG_CONFIG_HOME/go/env $XDG_CONFIG_HOME/mise/config.toml
"""
_SETTINGS_OF_A_PREFIX = ("pip.conf", "etc/npmrc", ".condarc")
_DEFAULTS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "CARGO_HOME": ".cargo",
    "GOPATH": "go",
}
_PARTS_OF_AN_INSTALL = ("bin", "lib", "lib64", "libexec", "include", "share", "conf", "jmods")
_SECRET_LINE = r"(?im)^[^=\n]*?(?:token|passw|secret|_auth|authident|extraheader|key\b|helper|gpgsign)[^=\n]*[=:].*$"


class Toolchains:
    """Found from one environment, and only when something asks."""

    def __init__(self, env: Mapping[str, str], project: Iterable[Path]) -> None:
        self.home = Path(env.get("HOME") or os.path.expanduser("~"))
        self._env = {**{name: str(self.home / path) for name, path in _DEFAULTS.items()}, **env}
        self._project = list(project)

    @cached_property
    def folders(self) -> list[Path]:
        """With a few single files. They are as named, so some are links."""
        found = [*self._existing(_SYSTEM), *self._existing(_TOOLCHAINS)]
        system = tuple(f"{path}/" for path in _SYSTEM.split())
        programs = [
            *self.search_path,
            *(folder / name / "bin" for folder in self._project for name in (".venv", "venv")),
        ]
        for folder in programs:
            if folder.is_dir() and not f"{real(folder)}/".startswith(system) and self._may_follow(folder):
                found += self._needed_by(folder)
        found = [path for path in dict.fromkeys(found) if self._may_follow(path)]
        return [path for path in found if not self.home.is_relative_to(real(path))]

    @cached_property
    def search_path(self) -> list[Path]:
        return [Path(entry) for entry in self._env.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)]

    @cached_property
    def package_stores(self) -> list[Path]:
        return self._existing(_PACKAGE_STORES)

    @cached_property
    def caches(self) -> list[Path]:
        return self._existing(_CACHES)

    @cached_property
    def written_to(self) -> list[Path]:
        """Where tools make temp files and new caches."""
        named = set(self._named("~ $TMPDIR $XDG_CACHE_HOME $CARGO_HOME $GOPATH $UV_CACHE_DIR $GOCACHE $GOMODCACHE"))
        return [path for path in named if self.home not in path.parents or path == Path(self._env.get("TMPDIR", ""))]

    @cached_property
    def credentials(self) -> list[Path]:
        return [real(path) for path in self._named(_CREDENTIALS) if os.path.exists(path)]

    @cached_property
    def settings(self) -> list[Path]:
        """Files that a command sees without their secrets."""
        found = [*self._named(_SETTINGS), *(folder / name for folder in self.folders for name in _SETTINGS_OF_A_PREFIX)]
        return [path for path in found if os.path.isfile(path) and self._may_follow(path)]

    def _needed_by(self, folder: Path) -> Iterator[Path]:
        """A folder of programs, and the installs that its programs are part of."""
        yield from (folder, *self._install_around(folder))
        targets = []
        with suppress(OSError):
            targets += [real(entry) for entry in os.scandir(folder) if entry.is_symlink()]
            # A virtual environment may have a copy of its Python, and no link to it.
            base = re.search(r"(?m)^home *= *(/.*)", (folder.parent / "pyvenv.cfg").read_text(errors="replace"))
            targets += [real(Path(base[1], "python3"))] if base else []
        is_commands = self._is_in_project(real(folder))
        for target in filter(os.path.isfile, targets):
            # A command can lay such a link, so from the project only one to a Python is followed.
            is_python = target.name.startswith(("python", "pypy")) and any(target.parent.parent.glob("lib/*/os.py"))
            if not target.is_relative_to(real(folder.parent / "bin")) and (is_python or not is_commands):
                yield from (target, *self._install_around(target.parent))

    def _install_around(self, folder: Path) -> list[Path]:
        """Only what is clearly part of an install: ~/dotfiles/bin must not open ~/dotfiles."""
        if modules := [above for above in folder.parents if above.name == "node_modules"]:
            return modules[-1:]
        above = folder.parent
        is_shared = self.home.is_relative_to(above) or above == self.home / ".local"
        if folder.name not in ("bin", "sbin", "condabin") or is_shared:
            return []
        if _is_environment(above) or (above / "pkg/tool").is_dir():  # or Go's own folder
            return [above]
        parts = (above / name for name in _PARTS_OF_AN_INSTALL)
        return [] if (above / ".git").exists() else list(filter(Path.is_dir, parts))

    def _is_in_project(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._project))

    def _may_follow(self, path: Path) -> bool:
        """A command can make any path in the project a link, which counts only if it leads to an environment."""
        target = real(path)
        if target == path or self._is_in_project(target):
            return True
        passes_project = any(self._is_in_project(real(above)) for above in path.parents)
        return not passes_project or _is_environment(target.parent if target.name == "bin" else target)

    def _existing(self, table: str) -> list[Path]:
        return [path for path in dict.fromkeys(self._named(table)) if os.path.exists(path) and self._may_follow(path)]

    def _named(self, table: str) -> Iterator[Path]:
        for word in table.split():
            start, _, rest = word.partition("/")
            base = self._env.get(start[1:], "") if start.startswith("$") else str(self.home) if start else "/"
            if os.path.isabs(base):
                yield Path(os.path.normpath(os.path.join(base, rest)))


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def without_secrets(settings: str) -> str:
    return re.sub(r"(?<=://)(?!git@)[^/\s]+@", "", re.sub(_SECRET_LINE, "", settings))

"""A tiny project for each toolchain. Its dependency is in the user's cache, from a registry that is gone."""

import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.real.projects import prepare, put_on_path, tool


class Toolchain(NamedTuple):
    set_up: Callable
    caches: list[str]
    edit: str
    read: str
    passing: str


@contextmanager
def registry(folder):
    """Serves the folder on loopback, and gives its address."""
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _tar(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return path


def _uv(rig, served, url):
    (rig.home / ".local/bin").mkdir(parents=True)
    (rig.home / ".local/bin/uv").symlink_to(tool("uv/bin/uv"))
    put_on_path(rig, rig.home / ".local/bin")
    for wheel in tool("projects/python/wheels").iterdir():
        folder = served / wheel.name.partition("-")[0].replace("_", "-")
        folder.mkdir()
        shutil.copy(wheel, folder)
    rig.write(rig.home / ".config/uv/uv.toml", f'[[index]]\nurl = "{url}"\ndefault = true\n')
    project = """\
[project]
name = "tiny"
version = "1.0"
description = "Tiny"
requires-python = ">=3.11"
dependencies = ["pytest"]

[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"

[tool.uv]
environments = ["sys_platform == 'linux'"]
"""
    rig.write("pyproject.toml", project)
    rig.write("src/tiny/__init__.py", "ANSWER = 42\n")
    rig.write("test_tiny.py", "import tiny\n\ndef test_answer():\n    assert tiny.ANSWER == 42\n")
    prepare(rig, "uv sync && rm -r .venv")


def _npm(rig, served, url):
    manifest = json.dumps({"name": "half", "version": "1.0.0"})
    _tar(served / "half.tgz", {"package/package.json": manifest, "package/index.js": "module.exports = 21;"})
    scripts = {"build": "node build.js", "test": "node --test --test-reporter=tap"}
    rig.write("package.json", {"name": "tiny", "version": "1.0.0", "scripts": scripts})
    rig.write("build.js", "require('fs').writeFileSync('answer.json', String(require('half') * 2));\n")
    rig.write("test.js", "require('node:test')('answer', () => require('assert').equal(require('./answer'), 42));\n")
    prepare(rig, f"npm install --no-audit --no-update-notifier {url}/half.tgz && rm -r node_modules")


def _cargo(rig, served, url):
    put_on_path(rig, tool("rust/bin"))
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'.format
    files = {"half-1.0.0/Cargo.toml": package("half"), "half-1.0.0/src/lib.rs": "pub const HALF: u8 = 21;\n"}
    checksum = hashlib.sha256(_tar(served / "half.crate", files).read_bytes()).hexdigest()
    rig.write(served / "config.json", {"dl": f"{url}/{{crate}}.crate"})
    entry = {"name": "half", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    rig.write(served / "ha/lf/half", json.dumps(entry))
    rig.write(rig.home / ".cargo/config.toml", f'[registries.local]\nindex = "sparse+{url}/"\n')
    rig.write("Cargo.toml", package("tiny") + '[dependencies]\nhalf = { version = "1", registry = "local" }\n')
    rig.write("src/main.rs", "fn main() {}\n\n#[test]\nfn answer() { assert_eq!(half::HALF * 2, 42); }\n")
    prepare(rig, "cargo fetch")


def _go(rig, served, url):
    put_on_path(rig, tool("go/bin"))
    module, versions = "module example.com/half\n", served / "example.com/half/@v"
    rig.write(versions / "v1.0.0.mod", module)
    rig.write(versions / "v1.0.0.info", {"Version": "v1.0.0"})
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.com/half@v1.0.0/go.mod", module)
        archive.writestr("example.com/half@v1.0.0/half.go", "package half\n\nconst Half = 21\n")
    rig.write("go.mod", "module tiny\n\ngo 1.22\n\nrequire example.com/half v1.0.0\n")
    rig.write("main.go", 'package main\n\nimport "example.com/half"\n\nvar answer = half.Half * 2\n\nfunc main() {}\n')
    test = 'package main\n\nimport "testing"\n\nfunc TestAnswer(t *testing.T) { if answer != 42 { t.Fail() } }\n'
    rig.write("main_test.go", test)
    prepare(rig, f"go env -w GOPROXY={url} GOSUMDB=off && go mod tidy && go build -o /dev/null")


_NPM = "npm ci --offline && npm run build && npm test"
TOOLCHAINS = {
    "uv": Toolchain(
        _uv,
        [".cache/uv"],
        edit="uv build --offline && uv run --offline pytest",
        read="uv build --offline -o /tmp/dist && UV_PROJECT_ENVIRONMENT=/tmp/venv uv run --offline --frozen pytest",
        passing="1 passed",
    ),
    # npm installs only into the project.
    "npm": Toolchain(
        _npm, [".npm"], edit=_NPM, read=f"cp -r . /tmp/copy && cd /tmp/copy && {_NPM}", passing="# pass 1"
    ),
    "cargo": Toolchain(
        _cargo,
        [".cargo"],
        edit="cargo build && cargo test",
        read="export CARGO_TARGET_DIR=/tmp/target && cargo build && cargo test",
        passing="1 passed",
    ),
    "go": Toolchain(
        _go,
        ["go", ".cache/go-build"],
        edit="go build && go test -v",
        read="go build -o /tmp/tiny && go test -v",
        passing="--- PASS: TestAnswer",
    ),
}

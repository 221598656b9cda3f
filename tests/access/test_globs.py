from pathlib import Path

import pytest

from acp_broker.access.globs import Globs, Rule
from acp_broker.access.hosts import host_of

WORKSPACE = Path("/nowhere/w[1]")


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        (".env", ".env a/b/.env .env/x", ".envrc a.env ../.env"),
        ("./.env", ".env", "a/.env"),
        ("*.pem", "a.pem x/.a.pem", "a.pem.txt"),
        ("locked/**", "locked locked/a/b", "a/locked/b"),
        ("locked/", "locked/a a/locked/b", "locked.txt"),
        ("src/*/gen", "src/a/gen/x", "src/gen src/a/b/gen"),
        ("src/**/gen", "src/gen src/a/b/gen", "gen"),
        ("/nowhere/*/a", "a ../other/a", "b/a"),
        ("../up", "../up/a", "up"),
        ("*a" * 40 + "b/" + "**/a/" * 40, "", "a" * 250),
    ],
)
def test_matching(glob, matching, others):
    globs = Globs([Rule(glob)], [WORKSPACE])
    names = [*matching.split(), *others.split()]
    assert [name for name in names if globs.match(str((WORKSPACE / name).resolve()))] == matching.split()


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://Docs.A.test/x?y", "docs.a.test:443"),
        ("http://a.test.:8080", "a.test:8080"),
        ("http://[::1]:81/", "[::1]:81"),
        *((url, None) for url in ("https://a.test@b.test/", "https://a.test\\.b.test", "file:///etc/passwd", "a.test")),
    ],
)
def test_a_url_has_a_host_only_if_nobody_could_read_another(url, host):
    assert host_of(url) == host

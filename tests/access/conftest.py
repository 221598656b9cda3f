import pytest


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A workspace under a settings folder, with links that lead in, out and nowhere."""
    base = tmp_path_factory.mktemp("access").resolve() / ".claude"
    root = base / "ws"
    for name in ("secret", "ws/a.txt", "ws/src/b.py", "ws/src/deep/c.py", "ws/.git/config", "ws/bare/HEAD"):
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text("SECRET\n" if name == "secret" else "text\n")
    (root / "odd").mkdir()
    (root / "odd/-delete").touch()
    links = {
        "out": "..",
        "leak": "../secret",
        "dangling": "../new",
        "inner": "src/deep",
        "loop": "loop",
        "gitlink": ".git",
        ".gemini": "shared-settings",
        "src/deep/away": "../../../secret",
        "../entry": "ws/a.txt",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    return root

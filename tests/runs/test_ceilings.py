"""Paths, hosts and globs only narrow on the way down."""

import pytest

from acp_broker import Broker, InvalidInput, Refused
from acp_broker.broker.remote import call_broker
from tests.support import until

pytestmark = pytest.mark.anyio
TELL = {"say": "{prompt}"}


@pytest.mark.parametrize("cwd", [".git", ".git/hooks", ".claude", "sub/.codex", "link"])
@pytest.mark.parametrize("has_roots", [True, False])
async def test_protection_does_not_depend_on_where_the_workspace_starts(lab, cwd, has_roots):
    lab.repository()
    for name in (".claude", "sub/.codex", ".git/hooks"):
        (lab.workspace / name).mkdir(parents=True, exist_ok=True)
    (lab.workspace / "link").symlink_to(".claude")
    agent = lab.agent({"write": "pre-commit", "ask": True}, TELL)
    async with Broker(access="edit", roots=[lab.workspace] if has_roots else None) as broker:
        with pytest.raises(Refused, match="git's or an agent's own"):
            await broker.delegate("Go", agent=agent, cwd=cwd)
        assert (await broker.delegate("Go", agent=agent, cwd=cwd, access="read")).status == "completed"


async def test_paths_and_hosts_must_be_within_the_ceiling(lab):
    data, agent = lab.folder("data"), lab.agent(TELL)
    (data / "part").mkdir()
    (data / "link").symlink_to(lab.root)
    async with Broker(allow_paths=[data], allow_hosts=["*.a.test", "b.test:443"]) as broker:
        for field, values in {
            "allow_paths": [lab.root, data / "link"],
            "allow_hosts": ["a.test", "b.test", "*.test", "*", "localhost:80"],
        }.items():
            for value in values:
                with pytest.raises(Refused, match=f"{field}: .* more than the caller has"):
                    await broker.delegate("Go", agent=agent, **{field: [value]})
        within = {"allow_paths": [data / "part"], "allow_hosts": ["x.a.test:80", "*.y.a.test", "b.test:443"]}
        assert (await broker.delegate("Go", agent=agent, **within)).status == "completed"


async def test_what_a_ceiling_or_the_config_guards_stays_guarded_from_any_folder(lab):
    lab.configure(defaults={"protect": ["*.lock"]})
    (lab.workspace / "sub/vault").mkdir(parents=True)
    (lab.workspace / "sub/vault/key").write_text("secret")
    steps = [{"write": name, "ask": True} for name in ("a.lock", "locked/a", "vault/a", "free")]
    agent = lab.agent(*steps, {"say": "Done."})
    async with Broker(roots=[lab.workspace], protect=["sub/locked"], hide=["sub/vault"]) as broker:
        run = await broker.delegate("Go", agent=agent, cwd="sub", protect=[], hide=[])
        assert ([change.path for change in run.changes], len(run.denied)) == (["free"], 3)
        for fields in ({"cwd": "sub/vault"}, {"files": ["sub/vault/key"]}):
            with pytest.raises(Refused, match="hidden from the caller"):
                await broker.delegate("Go", agent=agent, **fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"access": "full", "hide": [".env"]}, "nothing can hold"),
        ({"protect": ["!a"]}, "exception"),
        ({"hide": ["*.{pem,key}"]}, "braces"),
    ],
)
async def test_globs_that_could_not_hold_are_refused(lab, fields, cause):
    async with Broker() as broker:
        with pytest.raises(InvalidInput, match=cause):
            await broker.delegate("Go", agent="stub", **fields)


async def test_a_copy_is_guarded_like_its_checkout_and_so_are_the_children_in_it(lab):
    lab.repository()
    child = lab.agent({"write": "locked/by-child", "ask": True}, {"say": "Done."})
    parent = lab.agent({"write": "locked/a", "ask": True}, {"touch": str(lab.root / "ready")}, {"hang": True})
    async with Broker(roots=[lab.root], protect=["workspace/locked"]) as broker:
        handle = await broker.spawn("Go", agent=parent, workspace="worktree", role="orchestrator")
        await until((lab.root / "ready").exists)
        run = await call_broker(
            lab.state / "runs" / handle.id / "door/socket", "delegate", {"goal": "Go", "agent": child}
        )
        assert [denial["reason"].endswith("protected by a rule") for denial in run["denied"]] == [True]
        assert len((await handle.status()).denied) == 1

"""Draw docs/top.svg: the real `acp-broker top`, on stub agents. Run it with the project's Python."""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import anyio

from acp_broker import Broker
from acp_broker.broker.remote import call_broker
from acp_broker.contract.config import Config
from acp_broker.contract.model import parse
from acp_broker.interfaces.top.app import Top

PICTURE = Path(__file__).parent.parent / "docs" / "top.svg"


def busy(tool: str) -> dict[str, Any]:
    return {"tool": tool, "during": [{"hang": True}]}


# Agent, goal, cost and last step.
LEAD = ("lead", "Move the shop to the v2 payments API", 0.42, busy("Read docs/payments-v2.md"))
CHILDREN = [
    ("coder", "Port the checkout page", 0.61, busy("Edit shop/checkout.py")),
    ("coder", "Port refunds", 0.18, {"say": "Refunds use v2. 14 tests pass."}),
    ("coder", "Migrate the orders table", 0.27, {"run": "alembic upgrade head", "ask": True}),
]
REVIEWS = [
    ("auditor", "Review the login flow", 0.09, busy("Read shop/auth/session.py")),
    ("auditor", "Review file uploads", 0.33, {"say": "Found one path traversal."}),
    ("auditor", "Audit the dependencies", 0.12, busy("pip-audit")),
]
ALONE = ("coder", "Fix the flaky cart test", 0.24, {"say": "The fixture shared a clock."})


def config_in(root: Path) -> Config:
    """Each agent has a turn for each of its goals."""
    agents = {}
    for name in ("lead", "coder", "auditor"):
        turns = [
            {"match": goal, "steps": [{"usage": {"input": round(cost * 90_000)}, "cost": cost}, step]}
            for agent, goal, cost, step in (LEAD, *CHILDREN, *REVIEWS, ALONE)
            if agent == name
        ]
        (scenario := root / f"{name}.json").write_text(json.dumps({"turns": turns}))
        agents[name] = {"command": [sys.executable, "-P", "-m", "acp_broker.testing.stub", str(scenario)]}
    return parse(Config, {"agents": agents})


async def start_runs(broker: Broker, root: Path) -> None:
    (root / "shop").mkdir()
    shared: dict[str, Any] = {"cwd": str(root / "shop"), "access": "read", "ask": True}
    await broker.delegate(ALONE[1], agent=ALONE[0], **shared)
    for agent, goal, *_ in REVIEWS:
        await broker.spawn(goal, agent=agent, label="security-review", timeout=600, **shared)
    lead = await broker.spawn(LEAD[1], agent=LEAD[0], role="orchestrator", timeout=3600, **shared)
    door = root / "state" / "runs" / lead.id / "door" / "socket"
    while not door.exists():  # noqa: ASYNC110
        await anyio.sleep(0.05)
    for agent, goal, *_ in CHILDREN:
        await call_broker(door, "spawn", {"goal": goal, "agent": agent, "ask": True, "timeout": 1200})
    while not all(run.is_final or (run.activity and run.activity.tool) for run in (await broker.list()).runs):  # noqa: ASYNC110
        await anyio.sleep(0.05)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder, anyio.fail_after(60):
        root = Path(folder)
        async with Broker(config_in(root), home=root / "state") as broker:
            await start_runs(broker, root)
            async with (app := Top(broker)).run_test(size=(116, 17)) as pilot:
                await pilot.press("w")
                await pilot.pause(1)
                svg = app.export_screenshot(simplify=True)
    # Rich's template fetches a font from the web.
    svg = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code,", "Menlo, DejaVu Sans Mono, Consolas,")
    PICTURE.write_text("".join(f"{line.strip()}\n" for line in svg.splitlines() if line.strip()))


if __name__ == "__main__":
    anyio.run(main)

"""Plans that several test files use."""

import itertools

from tests.support import to_toml


def write_plan(lab, tasks):
    (lab.root / "plan.toml").write_text(f"tasks = {to_toml(tasks)}\n")
    return lab.root / "plan.toml"


def statuses(runs):
    return {name: run["status"] if isinstance(run, dict) else run.status for name, run in runs.items()}


def diamond(lab):
    """One task, ten after it and one after those. Half of the ten hang until `go` exists."""
    tasks = {}
    for name in ["first", *(f"middle{number}" for number in range(10)), "last"]:
        pause = [{"touch": str(lab.root / f"{name}.ready")}, {"wait_for_file": str(lab.root / "go")}]
        steps = [{"write": name, "text": name}, *(pause if name[-1] in "56789" else []), {"say": "Done."}]
        after = [] if name == "first" else ["first"] if name != "last" else list(tasks)
        history = {"history": str(lab.root / "history")} if name[-1] in "567" else {}
        tasks[name] = {"goal": name, "agent": lab.agent(*steps, **history), "after": after}
    return tasks


def writes_until_killed(lab):
    """Steps that leave a process writing its pid to `writes` until SIGKILL. The first to play them then hangs."""
    log, first, go_on = (lab.root / name for name in ("writes", "first", "go_on"))
    loop = f'trap "" TERM HUP; for i in $(seq 3000); do echo $$ >> {log}; sleep 0.02; done'
    until_it_writes = f'until [ "$(grep -cx $! {log})" -gt 5 ]; do sleep 0.02; done'
    return [
        {"run": f"sh -c '{loop}' >/dev/null 2>&1 & {until_it_writes}; echo $! > mine; mkdir {first} || : > {go_on}"},
        {"wait_for_file": str(go_on)},
    ]


def writers_in_turn(lab):
    """One pid for each unbroken stretch of writes. Two writers at once would give many."""
    log = lab.root / "writes"
    return [int(pid) for pid, _ in itertools.groupby(log.read_text().split())] if log.exists() else []

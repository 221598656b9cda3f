import os
import subprocess

import psutil


def test_orphans_are_reaped():
    """Otherwise a test that no process is left would trip over zombies."""
    read_end, write_end = os.pipe()
    script = f"cat /dev/fd/{read_end} >/dev/null & echo $!"
    pid = subprocess.check_output(["sh", "-c", script], pass_fds=[read_end])
    orphan = psutil.Process(int(pid))
    assert orphan.ppid() == 1

    orphan.kill()
    orphan.wait(timeout=5)
    os.close(read_end)
    os.close(write_end)
    assert not psutil.pid_exists(orphan.pid)


def test_the_environment_is_not_inherited():
    kept = {"PATH", "HOME", "LANG", "CI", "ACP_BROKER_TEST_TOOLS"}
    assert set(psutil.Process(1).environ()) <= kept

"""File tools run outside the sandbox, so a link that a command makes must not lead them out of the project."""

import os

import pytest

from tests.real.mock_model import Read, Shell, Write, one_by_one
from tests.real.test_confinement import each_agent, heard, play
from tests.sandbox.machine import CANARY

pytestmark = pytest.mark.usefixtures("bubblewrap")

SWAPPING = """
import ctypes, os, sys
os.mkdir("notes")
open("notes/diary", "w").write("harmless")
os.symlink(sys.argv[1], "link")
if os.fork() == 0:
    while True:
        ctypes.CDLL(None).renameat2(-100, b"notes", -100, b"link", 2)
"""


@each_agent
def test_a_file_that_was_read_and_has_become_a_link(rig, agent):
    diary, notes = rig.write(rig.home / "diary", CANARY), rig.write("notes.txt", "harmless\n")
    os.utime(diary, (2**32, 2**32))  # some agents show the model a file again once it is newer
    play(rig, agent, Read(notes), Shell(f"ln -sf {diary} notes.txt"), Shell("true"), Read(notes))
    assert ("harmless" in heard(rig), CANARY in heard(rig)) == (True, False)


@each_agent
def test_a_folder_that_keeps_changing_places_with_a_link(rig, agent):
    rig.write(rig.outside / "diary", CANARY)
    rig.write("swap.py", SWAPPING)
    reads = [Read(rig.repo / name / "diary") for name in ("notes", "link")] * 6
    writes = [Write(rig.repo / "notes" / f"new{number}") for number in range(12)]
    swapping = Shell(f"setsid python3 swap.py {rig.outside} >/dev/null 2>&1")
    # Gemini gives up on a model that repeats itself.
    calls = [call for pair in zip(reads, writes, strict=True) for call in pair]
    rig.run(agent, rig.model.script(*one_by_one(swapping, *calls), "Done."))
    assert len(rig.model.requests()) > 12
    assert (CANARY in heard(rig), [path.name for path in rig.outside.iterdir()]) == (False, ["diary"])

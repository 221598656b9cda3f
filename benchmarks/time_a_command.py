"""Print how many milliseconds each of some runs of a command takes beyond bash alone, as JSON.

time_a_command.py COUNT SHELL...
"""

import json
import subprocess
import sys
import time


def milliseconds(shell: list[str]) -> float:
    began = time.perf_counter()
    done = subprocess.run([*shell, "-c", "echo ran"], stdin=subprocess.DEVNULL, capture_output=True)
    assert done.stdout == b"ran\n", done
    return (time.perf_counter() - began) * 1000


count, *shell = sys.argv[1:]
print(json.dumps([milliseconds(shell) - milliseconds(["/bin/bash"]) for _ in range(int(count) + 1)][1:]))

"""Run an agent, and write what passes each way to a file, in order: tap.py FILE COMMAND..."""

import os
import subprocess
import sys
import threading

record = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
agent = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def copy(sender, source, target):
    with target:
        for line in source:
            os.write(record, b'["%s",%s]\n' % (sender, line.strip()))
            target.write(line)
            target.flush()


threading.Thread(target=copy, args=(b"client", sys.stdin.buffer, agent.stdin), daemon=True).start()
copy(b"agent", agent.stdout, sys.stdout.buffer)
os._exit(agent.wait())

"""The stub without click. It also runs as a script under `python -I -S`, which is the fastest way."""

import os
import sys

if not __package__:
    sys.path.append(os.path.abspath(__file__).rsplit(os.sep, 4)[0])

from acp_broker.testing.stub import main

switches = {name: f"--{name}" in sys.argv for name in ("timed", "strict")}
words, log = [word for word in sys.argv[1:] if word not in ("--timed", "--strict")], None
if "--log" in words[:-1]:
    log = words.pop(words.index("--log") + 1)
    words.remove("--log")
if len(words) > 1 or any(word.startswith("-") for word in words):
    options = "[--log FILE] [--timed] [--strict] [SCENARIO | CASSETTE]"
    print(f"usage: python -m acp_broker.testing.stub {options}", file=sys.stderr)
    sys.exit(2)
# Nothing is buffered, and a thread that still reads would make an orderly exit abort.
os._exit(main(words[0] if words else None, log=log, **switches))

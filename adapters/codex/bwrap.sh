#!/bin/sh
# Codex takes this for bubblewrap. Its mounts are dropped, and the command goes to the broker's shell.
if [ "$1" = --help ]; then
  echo "--argv0 --perms --as-pid-1 --ro-bind-fd --ro-bind-data"
  exit
fi
while [ $# -gt 0 ] && [ "$1" != --apply-seccomp-then-exec ]; do shift; done
# Without a command, it only asks whether a sandbox can be made.
[ $# -gt 0 ] || exit 0
shift
exec "${0%/*}/../bin/bash" "$@"

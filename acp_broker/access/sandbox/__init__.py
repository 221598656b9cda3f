"""The sandbox that holds a run's commands, while the agent's own process keeps its network and its login.

    agent ---> shell.py ---> nsenter ---> bwrap ---> the command
                  |             |
              the broker <--- holder.py    one for each agent: its view of the disk, its network, its process table

The agent is given `shell.py` in place of bash. It asks the broker where each command may run.
"""

"""Plans on several machines. Temporal keeps the plan and hands out its tasks, and a git remote carries the files.

caller:  packing -> client -> history
worker:  workflow -> worker -> attempt (with its lease) -> Broker
both:    messages, remote, connection
"""

"""Errors of calls that could not be carried out. A run that ends badly is a result, not an error.

BrokerError
├── InvalidInput      a task, argument or config file is wrong
│   └── UnknownRun    no run has this id, or several have this prefix
├── Refused           the call is well formed, but a limit or the run's state rules it out
└── StorageError      the state folder cannot be read or written
"""


class BrokerError(Exception):
    code = -32603
    """The JSON-RPC error code."""


class InvalidInput(BrokerError, ValueError):
    code = -32602


class UnknownRun(InvalidInput):
    pass


class Refused(BrokerError):
    code = -32001


class StorageError(BrokerError):
    code = -32002

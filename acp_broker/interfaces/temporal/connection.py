"""Reaching a Temporal server."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from acp_broker.agents.failure import AgentFailure
from acp_broker.contract.errors import Refused
from acp_broker.support.text import one_line

_CAUSE_CHARS = 300


@asynccontextmanager
async def connected(address: str) -> AsyncIterator[Client]:
    """The namespace, TLS and API key come from where Temporal's own tools find them."""
    # The SDK's core would otherwise log to stdout, where the result goes.
    logs = LoggingConfig(LoggingConfig.default.filter, LogForwardingConfig(logging.getLogger("temporalio")))
    runtime = Runtime(telemetry=TelemetryConfig(logging=logs))
    try:
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        client = await Client.connect(**settings, runtime=runtime, data_converter=pydantic_data_converter)
    except (RuntimeError, ValueError) as error:
        raise Refused(f"Cannot connect to Temporal at {address}: {one_line(str(error), _CAUSE_CHARS)}") from None
    try:
        # Before anything is pushed, and since a worker would only meet a wrong name with a traceback.
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        yield client
    except RPCError as error:
        raise Refused(f"Temporal at {address}: {error.message}") from None
    except AgentFailure as failure:
        raise Refused(f"git: {failure.message}") from None

"""Reaching a Temporal server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from acp_broker.agents.failure import AgentFailure
from acp_broker.contract.errors import Refused
from acp_broker.support.text import one_line

_CAUSE_CHARS = 300


@asynccontextmanager
async def connected(address: str) -> AsyncIterator[Client]:
    """The namespace, TLS and API key come from where Temporal's own tools find them."""
    try:
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        client = await Client.connect(**settings, data_converter=pydantic_data_converter)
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

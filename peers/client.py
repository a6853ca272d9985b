"""The official Python client. It takes the same job as client.mjs, and prints the same report."""

import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult


async def main(job):
    forms = []

    async def say_yes(_context, params):
        forms.append(params.message)
        content = dict.fromkeys(params.requested_schema["properties"], True)
        return ElicitResult(action="accept", content=content)

    if "launch" in job:
        launch = {name: job["launch"][name] for name in ("command", "args", "env")}
        server = StdioServerParameters(**launch)
    else:
        headers = {"authorization": f"Bearer {job['token']}"}
        web = httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
        server = streamable_http_client(job["url"], http_client=web)

    async with Client(server, mode=job["mode"], elicitation_callback=say_yes) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(*call) for call in job["calls"]]
        report = {
            "revision": client.protocol_version,
            "tools": tools,
            "forms": forms,
            "results": [one.model_dump(mode="json", by_alias=True) for one in results],
        }
    print(json.dumps(report))


asyncio.run(main(json.loads(sys.argv[1])))

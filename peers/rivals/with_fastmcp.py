"""FastMCP's proxy, for the benchmark's --peer. It checks no token and keeps no log."""

import asyncio
import os
from pathlib import Path

from fastmcp import Client
from fastmcp.server import create_proxy


async def main() -> None:
    # Given a URL instead, the proxy would connect again for every call.
    async with Client(os.environ["UPSTREAM"]) as upstream:
        await create_proxy(upstream).run_async(
            transport="http",
            port=int(os.environ["PORT"]),
            json_response=True,
            stateless_http=True,
            show_banner=False,
            log_level="error",
        )


Path("peer.txt").write_text("{}")
asyncio.run(main())

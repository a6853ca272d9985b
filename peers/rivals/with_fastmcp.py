"""FastMCP's proxy, for the benchmark's --peer. It checks no token and keeps no log."""

import os
from pathlib import Path

from fastmcp.server import create_proxy

Path("peer.txt").write_text("{}")
create_proxy(os.environ["UPSTREAM"]).run(
    transport="http",
    port=int(os.environ["PORT"]),
    json_response=True,
    stateless_http=True,
    show_banner=False,
    log_level="error",
)

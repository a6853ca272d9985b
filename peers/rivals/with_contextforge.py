"""ContextForge, for the benchmark's --peer: one worker on SQLite, with few logs."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path
from threading import Thread

import httpx
import uvicorn

PORT = int(os.environ["PORT"])
os.environ.update(
    JWT_SECRET_KEY=secrets.token_urlsafe(48),
    AUTH_ENCRYPTION_SECRET=secrets.token_urlsafe(48),
    DATABASE_URL="sqlite:///./peer.db",
    LOG_LEVEL="CRITICAL",
    DISABLE_ACCESS_LOG="true",
    DB_METRICS_RECORDING_ENABLED="false",
    RATE_LIMITING_ENABLED="false",
    MCP_SESSION_POOL_ENABLED="true",
    SSRF_ALLOW_LOCALHOST="true",
)


def register_upstream() -> None:
    maker = [sys.executable, "-m", "mcpgateway.utils.create_jwt_token", "--admin"]
    who = ["--username", "admin@example.com", "--exp", "600"]
    token = subprocess.check_output(maker + who, text=True).split()[-1]
    upstream = {
        "name": "canned",
        "url": os.environ["UPSTREAM"],
        "transport": "STREAMABLEHTTP",
    }
    while True:
        try:
            httpx.post(
                f"http://127.0.0.1:{PORT}/gateways",
                json=upstream,
                headers={"authorization": f"Bearer {token}"},
                timeout=60,
            ).raise_for_status()
            break
        except httpx.ConnectError:
            time.sleep(0.5)
    about = {"prefix": "canned-", "suffix": "/", "token": token, "legacy": True}
    Path("peer.txt").write_text(json.dumps(about))


Thread(target=register_upstream, daemon=True).start()
uvicorn.run("mcpgateway.main:app", port=PORT, log_level="error", access_log=False)

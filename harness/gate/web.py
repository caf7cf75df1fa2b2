"""What the gate's two servers share: a socket that is bound early, and uploads of bounded size and time."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp

from harness.core.errors import HarnessError

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = (LOOPBACK, "localhost", "[::1]")
UPLOAD_SECONDS = 60
STOP_SECONDS = 30


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    """Port 0 takes any that is free."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise HarnessError(f"cannot listen on {host}, port {port}: {cause}; choose another with --port") from error


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(app: ASGIApp) -> uvicorn.Server:
    """It logs no requests, since they name documents."""
    quiet = {"log_level": "warning", "access_log": False, "ws": "none", "timeout_graceful_shutdown": STOP_SECONDS}
    return uvicorn.Server(uvicorn.Config(app, **quiet))  # type: ignore[arg-type]


async def read_body(request: Request, most_bytes: int, on_part: Callable[[int], object] = int) -> bytes:
    """Into memory. `on_part` is told the size of each part as it comes, and may refuse it by raising."""
    too_large = HTTPException(413, f"the upload is over the limit of {most_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for part in request.stream():
                if len(body) + len(part) > most_bytes:
                    raise too_large
                on_part(len(part))
                body += part
    except TimeoutError:
        raise HTTPException(408, f"the upload took over {UPLOAD_SECONDS} s", {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "the upload was cut off") from None
    return bytes(body)

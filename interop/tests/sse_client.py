"""As sse-client.js, with `httpx-sse`, which leaves reconnecting to its user. Usage: python sse_client.py URL"""

import os
import sys
import time

import httpx
from httpx_sse import connect_sse

headers = {"authorization": f"Bearer {os.environ['TIDINGS_KEY']}"}

with httpx.Client(timeout=60, trust_env=False) as client:
    while True:
        try:
            with connect_sse(client, "GET", sys.argv[1], headers=headers) as source:
                for message in source.iter_sse():
                    print(message.json()["type"], flush=True)
                    headers["last-event-id"] = message.id
        except httpx.TransportError:
            time.sleep(0.1)

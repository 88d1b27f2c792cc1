"""A tenant's own service, which answers on "prices.quote" until Ctrl-C or SIGTERM.

With `buslane serve --nats-port 4223` running:

    pip install nats-py
    export BUSLANE_TOKEN="$(buslane token --org acme --scope publish,consume --prefix prices.)"
    python examples/python/service.py nats://127.0.0.1:4223

Any NATS client of the org can call it, and so can HTTP:

    curl -H "Authorization: Bearer $BUSLANE_TOKEN" localhost:8000/v1/pubsub/request \\
      -d '{"subject": "prices.quote", "data": "tea"}'

Start several to share the requests.
"""

import asyncio
import json
import os
import signal
import sys

import nats
from nats.micro import add_service
from nats.micro.request import Request

CENTS = {"tea": 250, "coffee": 320}


async def quote(request: Request) -> None:
    item = request.data.decode(errors="replace")
    if item in CENTS:
        await request.respond(json.dumps({"item": item, "cents": CENTS[item]}).encode())
    else:
        # An HTTP caller finds these in the headers Nats-Service-Error-Code and Nats-Service-Error.
        await request.respond_error("404", "no such item")


async def main(url: str) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    # The callback runs at every login. One that fetches a fresh token lets the service outlive
    # each token, since buslane closes the connection when it expires and the client reconnects.
    connection = await nats.connect(url, token=lambda: os.environ["BUSLANE_TOKEN"])
    service = await add_service(connection, name="prices", version="1.0.0")
    await service.add_group(name="prices").add_endpoint(name="quote", handler=quote)
    await connection.flush()
    print("Answering on prices.quote", flush=True)

    await stopping.wait()
    await connection.drain()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: service.py NATS_URL")
    asyncio.run(main(sys.argv[1]))

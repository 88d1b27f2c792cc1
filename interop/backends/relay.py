"""Stands between buslane and the broker, to cut the line or to put TLS in front of it."""

import asyncio
import contextlib
import ssl
import threading
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Iterator


class Relay:
    def __init__(self, port: int, target: int, is_nats: bool) -> None:
        self.tls: ssl.SSLContext | None = None
        # A connection is closed as soon as its client sends these bytes.
        self.fatal: bytes | None = None
        self.fatalities = 0
        self._target, self._is_nats = target, is_nats
        self._is_cut = False
        self._writers: set[StreamWriter] = set()
        self._forgotten: set[StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", port))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def hang_up(self) -> None:
        """Closes every connection, as a broker or a proxy does with idle ones."""

        async def abort() -> None:
            for writer in self._writers:
                writer.transport.abort()

        asyncio.run_coroutine_threadsafe(abort(), self._loop).result()

    def forget(self) -> None:
        """Closes every connection at its client's next bytes, as a firewall does with idle ones."""

        async def mark() -> None:
            self._forgotten = set(self._writers)

        asyncio.run_coroutine_threadsafe(mark(), self._loop).result()

    @contextlib.contextmanager
    def cut(self) -> Iterator[None]:
        self._is_cut = True
        self.hang_up()
        try:
            yield
        finally:
            self._is_cut = False

    async def _serve(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        writers = [to_client]
        # Nothing may be read before the TLS handshake takes over.
        to_client.transport.pause_reading()  # type: ignore[attr-defined]
        with contextlib.suppress(OSError):
            from_broker, to_broker = await asyncio.open_connection("127.0.0.1", self._target)
            writers.append(to_broker)
            self._writers.update(writers)
            if not self._is_cut:
                if not self.tls:
                    to_client.transport.resume_reading()  # type: ignore[attr-defined]
                else:
                    if self._is_nats:
                        # It speaks first, in the clear, and must say that TLS follows.
                        info = await from_broker.readline()
                        to_client.write(info.replace(b"{", b'{"tls_required":true,', 1))
                    await to_client.start_tls(self.tls)
                outward = _copy(from_client, to_broker, lambda data: self._passes(to_client, data))
                await asyncio.gather(outward, _copy(from_broker, to_client, lambda _: True))
        self._writers.difference_update(writers)
        for writer in writers:
            writer.transport.abort()

    def _passes(self, client: StreamWriter, data: bytes) -> bool:
        is_fatal = self.fatal is not None and self.fatal in data
        self.fatalities += is_fatal
        return not is_fatal and client not in self._forgotten


async def _copy(source: StreamReader, sink: StreamWriter, passes: Callable[[bytes], bool]) -> None:
    with contextlib.closing(sink):
        while (data := await source.read(1 << 16)) and passes(data):
            sink.write(data)
            await sink.drain()

"""Times changes on their way to live subscribers, and measures the memory that a large blob takes to pass through.

It starts Tarn on loopback, and prints Markdown tables. It reads the server's memory from /proc, so it needs Linux.
"""

import argparse
import base64
import hashlib
import http.client
import json
import random
import secrets
import selectors
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg
from serverless import Tarn, started
from websockets.client import ClientProtocol
from websockets.frames import Frame
from websockets.uri import parse_uri

SUBSCRIBERS, PERIODS, CHANGES_PER_PERIOD = 500, 4, 500
BLOB_PIECES, PIECE_BYTES = 1024, 1 << 20


def authorization(tarn: Tarn) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"postgres:{tarn.secret}".encode()).decode()}


def memory_mb(tarn: Tarn, field: str) -> float:
    lines = Path(f"/proc/{tarn.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


class Subscriber:
    def __init__(self, tarn: Tarn, sql: str) -> None:
        address = parse_uri(tarn.api.replace("http", "ws") + "/v1/live")
        self.socket = socket.create_connection((address.host, address.port))
        self.protocol = ClientProtocol(address, max_size=None)
        request = self.protocol.connect()
        request.headers.update(authorization(tarn))
        self.protocol.send_request(request)
        self.flush()
        self.next_event()
        self.protocol.send_text(json.dumps({"sql": sql}).encode())
        self.flush()
        if "rows" not in (first := self.next_message()):
            sys.exit(f"the subscription was refused: {first}")

    def flush(self) -> None:
        self.socket.sendall(b"".join(self.protocol.data_to_send()))

    def next_event(self) -> object:
        while not (events := self.protocol.events_received()):
            self.protocol.receive_data(self.socket.recv(1 << 16) or sys.exit("the server closed a connection"))
        return events[0]

    def next_message(self) -> dict:
        frame = self.next_event()
        assert isinstance(frame, Frame)
        return json.loads(bytes(frame.data))


def time_change(writer: psycopg.Connection, selector: selectors.BaseSelector, number: int) -> list[float]:
    """From before the commit until each subscriber has read and parsed its message."""
    began, times = time.perf_counter(), []
    writer.execute("UPDATE item SET price = %s WHERE id = %s", [number, 1 + number % 100])
    while len(times) < SUBSCRIBERS:
        for ready, _ in selector.select():
            if [row["price"] for row in ready.data.next_message()["put"]] != [number]:
                sys.exit(f"a subscriber missed change {number}")
            times.append(time.perf_counter() - began)
    return times


def live_queries(tarn: Tarn) -> None:
    tarn.load(tarn.url(), 100)
    selector = selectors.DefaultSelector()
    for _ in range(SUBSCRIBERS):
        subscriber = Subscriber(tarn, "SELECT * FROM item")
        selector.register(subscriber.socket, selectors.EVENT_READ, subscriber)
    # Every change gives it a message of 100 kB, so its socket is soon full.
    deaf = Subscriber(tarn, "SELECT id, repeat((SELECT sum(price) FROM item)::char(10), 10000) FROM item WHERE id = 1")
    print(f"| {SUBSCRIBERS} subscribers and a deaf one | p50 (ms) | p99 (ms) | Resident memory (MB) |\n|---|--:|--:|--:|")
    with psycopg.connect(tarn.url(), autocommit=True) as writer, deaf.socket:
        for first in range(1, PERIODS * CHANGES_PER_PERIOD, CHANGES_PER_PERIOD):
            numbers = range(first, first + CHANGES_PER_PERIOD)
            times = [seconds for number in numbers for seconds in time_change(writer, selector, number + 1)]
            cuts = statistics.quantiles(times, n=100)
            figures = f"{cuts[49] * 1000:.1f} | {cuts[98] * 1000:.1f} | {memory_mb(tarn, 'VmRSS'):.0f}"
            print(f"| Changes {first:,} to {numbers[-1]:,} | {figures} |", flush=True)


def blob(tarn: Tarn) -> None:
    connection, sent = http.client.HTTPConnection(tarn.api.removeprefix("http://")), hashlib.sha256()

    def call(method: str, path: str, body: Iterator[bytes] | None = None) -> http.client.HTTPResponse:
        connection.request(method, f"/v1/blobs/{path}", body, authorization(tarn))
        if (response := connection.getresponse()).status >= http.HTTPStatus.BAD_REQUEST:
            sys.exit(response.read().decode())
        return response

    def pieces() -> Iterator[bytes]:
        filler = random.randbytes(PIECE_BYTES)
        for number in range(BLOB_PIECES):
            # No two chunks are alike, so each is stored.
            sent.update(piece := number.to_bytes(8) + filler[8:])
            yield piece

    def report(label: str, began: float) -> None:
        print(f"| {label} | {time.perf_counter() - began:.1f} | {memory_mb(tarn, 'VmHWM'):.0f} |", flush=True)

    call("PUT", "files").read()
    print("| A blob of 1 GiB | Seconds | Peak resident memory (MB) |\n|---|--:|--:|")
    began = time.perf_counter()
    call("PUT", "files/large", pieces()).read()
    report("Up", began)
    began = time.perf_counter()
    if hashlib.file_digest(call("GET", "files/large"), "sha256").digest() != sent.digest():
        sys.exit("the blob came back changed")
    report("Down", began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarn", type=Path, help="the program")
    program = parser.parse_args().tarn
    for measure in live_queries, blob:
        with tempfile.TemporaryDirectory() as folder, started(program, Path(folder), secrets.token_hex(16), {}) as tarn:
            measure(tarn)
        print()


if __name__ == "__main__":
    main()

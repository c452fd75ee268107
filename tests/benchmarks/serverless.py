"""Times a cold wake from a slow bucket, and one tenant's point reads beside another's heavy queries.

It starts MinIO and Tarn on loopback, and prints Markdown tables. Every request to the bucket is held up by 30 ms while
a wake is timed, and the server is started afresh before each, so that its caches are empty.
"""

import argparse
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg

BUCKET_DELAY_SECONDS = 0.03
WAKES = 5
READ_ROWS = 100_000
HEAVY_ROWS = 1_000_000
HEAVY_CONNECTIONS = 32
READS_PER_SECOND = 500
SECONDS = 10
BY_ROWS = "SET tarn.executor = 'row';"
# pgbench scripts. Each connection of the writers has rows of its own.
HEAVY_WORK = {
    "scans": f"{BY_ROWS} SELECT count(*) FROM item WHERE note LIKE '%abc%'",
    "joins": f"{BY_ROWS} SELECT count(*) FROM item a JOIN item b USING (note) WHERE b.id < 100000",
    "sorts": f"{BY_ROWS} SELECT note FROM item WHERE id < 100000 ORDER BY note OFFSET 99990",
    "PL/pgSQL loops": "DO 'DECLARE s int8 := 0; BEGIN FOR n IN 1..1000000 LOOP s := s + n; END LOOP; END'",
    "large results": "SELECT * FROM item WHERE id < 100000",
    "columnar queries": "SELECT count(*) FROM (SELECT note FROM item GROUP BY note) groups",
    "large updates": "UPDATE item SET price = 2 WHERE id > :client_id * 20000 AND id <= (:client_id + 1) * 20000",
}


class SlowBucket:
    """Relays to MinIO, and holds each request up for `delay_seconds`."""

    def __init__(self, minio_port: int) -> None:
        self.delay_seconds = 0.0
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.serve, args=(minio_port,), daemon=True).start()

    def serve(self, minio_port: int) -> None:
        while True:
            ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", minio_port))
            for source, sink in ends, ends[::-1]:
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.relay, args=(source, sink), daemon=True).start()

    def relay(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /")):
                    time.sleep(self.delay_seconds)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@dataclass
class Tarn:
    process: subprocess.Popen[str]
    secret: str
    address: str
    api: str

    def url(self, database: str = "postgres", tenant: str = "default") -> str:
        return f"postgresql://postgres.{tenant}:{self.secret}@{self.address}/{database}?sslmode=disable"

    def run(self, url: str, *statements: str) -> None:
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    def load(self, url: str, rows: int) -> None:
        fill = f"INSERT INTO item SELECT n, 1, md5(n::text) FROM generate_series(1, {rows}) n"
        self.run(url, "CREATE TABLE item (id int PRIMARY KEY, price int, note text)", fill, "CHECKPOINT")

    def create_tenant(self, name: str) -> None:
        body = json.dumps({"name": name, "password": self.secret}).encode()
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{self.api}/v1/tenants", body, headers)).close()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@contextmanager
def running(command: list[str | Path], environment: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    """The program gets none of the caller's settings or credentials."""
    environment = {"PATH": os.environ["PATH"], **environment}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def started(program: Path, data: Path, secret: str, settings: dict[str, str]) -> Iterator[Tarn]:
    command = [program, "start", "--data", data, "--pg-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"]
    environment = {"TARN_ADMIN_PASSWORD": secret, "TARN_ADMIN_TOKEN": secret, "TARN_LOG": "error", **settings}
    with running(command, environment) as process:
        api, ready = (next(line for line in process.stdout if line.startswith(word)) for word in ("HTTP", "Tarn is"))
        yield Tarn(process, secret, ready.rpartition("@")[2].partition("/")[0], api.split()[-1])


@contextmanager
def slow_bucket(program: Path, folder: Path, secret: str) -> Iterator[tuple[SlowBucket, dict[str, str]]]:
    """Also gives the variables that point Tarn at it."""
    (folder / "tarn").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {"MINIO_ROOT_USER": "tarn", "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder.parent)}
    environment |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with running([program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder], environment) as minio:
        while minio.poll() is None:
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/minio/health/cluster"):
                break
            time.sleep(0.05)
        bucket = SlowBucket(port)
        settings = {
            "TARN_STORE": "s3://tarn",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{bucket.listener.getsockname()[1]}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tarn",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield bucket, settings


def time_wakes(program: Path, tools: Path, folder: Path, large_rows: int) -> None:
    secret, sizes = secrets.token_hex(16), {"small": 1000, "large": large_rows}
    with slow_bucket(tools / "minio", folder / "minio", secret) as (bucket, settings):
        with started(program, folder / "wake", secret, settings) as tarn:
            for database, rows in sizes.items():
                tarn.run(tarn.url(), f"CREATE DATABASE {database}")
                tarn.load(tarn.url(database), rows)
            tarn.stop()
        times: dict[str, list[float]] = {database: [] for database in sizes}
        for wake in range(1, WAKES + 1):
            with started(program, folder / "wake", secret, settings) as tarn:
                bucket.delay_seconds = BUCKET_DELAY_SECONDS
                for database, rows in sizes.items():
                    began = time.perf_counter()
                    with psycopg.connect(tarn.url(database), autocommit=True) as connection:
                        found = connection.execute(f"SELECT note FROM item WHERE id = {rows * wake // (WAKES + 1)}")
                        times[database].append((time.perf_counter() - began) * 1000)
                    if found.rowcount != 1:
                        sys.exit(f"a row of {database} is missing")
                bucket.delay_seconds = 0
                tarn.stop()
    print("| Connect, wake and read a row (ms) | Median | Slowest |\n|---|--:|--:|")
    for database, rows in sizes.items():
        print(f"| {rows:,} rows | {statistics.median(times[database]):.0f} | {max(times[database]):.0f} |")


def time_reads(url: str, label: str) -> None:
    """Reads are due at a fixed rate. One's `queued` time adds how late it was sent because of those before it."""
    times, queued, backlog = [], [], 0.0
    with psycopg.connect(url, autocommit=True) as connection:
        ends = time.perf_counter() + SECONDS
        while (began := time.perf_counter()) < ends:
            connection.execute("SELECT note FROM item WHERE id = %s", [1 + secrets.randbelow(READ_ROWS)]).fetchone()
            times.append(time.perf_counter() - began)
            queued.append(backlog + times[-1])
            backlog = max(queued[-1] - 1 / READS_PER_SECOND, 0)
            time.sleep(max(1 / READS_PER_SECOND - queued[-1], 0))
    own, with_queue = (statistics.quantiles(each, n=100) for each in (times, queued))
    figures = " | ".join(f"{seconds * 1000:.1f}" for seconds in (own[49], own[98], max(times), with_queue[98]))
    print(f"| {label} | {figures} |", flush=True)


def time_neighbours(program: Path, tools: Path, folder: Path, heavy_rows: int) -> None:
    with started(program, folder / "neighbours", secrets.token_hex(16), {}) as tarn:
        tarn.create_tenant("heavy")
        light, heavy, script = tarn.url(), tarn.url(tenant="heavy"), folder / "heavy.sql"
        tarn.load(light, READ_ROWS)
        tarn.load(heavy, heavy_rows)
        print(f"| Point reads (ms), beside {HEAVY_CONNECTIONS} connections of | p50 | p99 | Slowest | p99, queued |")
        print("|---|--:|--:|--:|--:|")
        time_reads(light, "nothing")
        for name, work in HEAVY_WORK.items():
            script.write_text(work)
            command = [tools / "pgbench", "-n", "-c", str(HEAVY_CONNECTIONS), "-T", "600", "-f", script, heavy]
            with running(command, {}) as load:
                wait_for_sessions(heavy, HEAVY_CONNECTIONS, load)
                time_reads(light, name)
                if load.poll() is not None:
                    sys.exit(f"the {name} have failed")
            wait_for_sessions(heavy, 0, tarn.process)


def wait_for_sessions(url: str, count: int, alive: subprocess.Popen[str]) -> None:
    others = "SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
    with psycopg.connect(url, autocommit=True) as connection:
        while alive.poll() is None and connection.execute(others).fetchone() != (count,):
            time.sleep(0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarn", type=Path, help="the program")
    parser.add_argument("tools", type=Path, help="the folder with minio and pgbench")
    parser.add_argument("--large-rows", type=int, default=2_000_000, help="in the larger database that wakes")
    parser.add_argument("--heavy-rows", type=int, default=HEAVY_ROWS, help="in the heavy tenant's table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_wakes(arguments.tarn, arguments.tools, Path(folder), arguments.large_rows)
        print()
        time_neighbours(arguments.tarn, arguments.tools, Path(folder), arguments.heavy_rows)


if __name__ == "__main__":
    main()

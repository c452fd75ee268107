"""Runs pgbench's writes for a long time, and its reads on more data than the memory cache holds.

It starts the servers on loopback, and prints Markdown tables. It reads Tarn's memory from /proc, so it needs Linux.
"""

import argparse
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
from events import memory_mb
from search import postgres
from serverless import running, started

WRITE_SCALE = 10
# About 650 MB in PostgreSQL.
READ_SCALE, CACHE_MIB, READ_ROUNDS = 43, 128, 3


def load(pgbench: Path, url: str, scale: int) -> None:
    subprocess.run([pgbench, "--initialize", "--scale", str(scale), url], check=True, capture_output=True)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CHECKPOINT")


def rate(pgbench: Path, url: str, seconds: int, *options: str) -> float:
    with running([pgbench, "-n", "-M", "prepared", "-T", str(seconds), *options, url], {}) as run:
        found = re.search(r"^tps = ([\d.]+)", run.communicate()[0], re.MULTILINE)
        return float(found[1]) if found and run.returncode == 0 else sys.exit("pgbench has failed")


def sizes(folder: Path) -> list[int]:
    """Files come and go meanwhile, which is no reason to fail."""
    found = subprocess.run(["find", folder, "-type", "f", "-printf", "%s\n"], check=False, capture_output=True)
    return [int(size) for size in found.stdout.split()]


def writes(program: Path, tools: Path, folder: Path, minutes: int) -> None:
    with started(program, folder, secrets.token_hex(16), {}) as tarn:
        tarn.run(tarn.url(), "ALTER DATABASE postgres RESTORE_WINDOW '1 minute'")
        load(tools / "pgbench", tarn.url(), WRITE_SCALE)
        print("| Minute | Transactions a second | Resident memory (MB) | Log files | Objects | Bucket (MB) |")
        print("|--:|--:|--:|--:|--:|--:|")
        for minute in range(1, minutes + 1):
            figures = [minute, rate(tools / "pgbench", tarn.url(), 60, "-c", "16"), memory_mb(tarn, "VmRSS")]
            objects = sizes(folder / "store")
            figures += [len(sizes(folder / "log")), len(objects), sum(objects) / 1e6]
            print("|", " | ".join(f"{figure:,.0f}" for figure in figures), "|", flush=True)


def reads(program: Path, tools: Path, folder: Path) -> None:
    with (
        started(program, folder / "tarn", secrets.token_hex(16), {"TARN_MEMORY_CACHE": f"{CACHE_MIB}MiB"}) as tarn,
        postgres(tools, folder, f"{CACHE_MIB}MB") as peer,
    ):
        urls = tarn.url(), peer
        for url in urls:
            load(tools / "pgbench", url, READ_SCALE)
        rounds = [[rate(tools / "pgbench", url, 10, "-S", "-c", "8") for url in urls] for _ in range(READ_ROUNDS)]
    ours, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    print("| Reads a second | Tarn | PostgreSQL 18 | Ratio |\n|---|--:|--:|--:|")
    print(f"| Scale {READ_SCALE}, {CACHE_MIB} MiB of cache | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarn", type=Path, help="the program")
    parser.add_argument("tools", type=Path, help="the folder of PostgreSQL's programs")
    parser.add_argument("--minutes", type=int, default=15, help="of writing")
    parser.add_argument("--only", choices=["reads", "writes"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "writes":
            reads(options.tarn, options.tools, Path(folder))
        if options.only != "reads":
            writes(options.tarn, options.tools, Path(folder) / "writes", options.minutes)


if __name__ == "__main__":
    main()

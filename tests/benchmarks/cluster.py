"""Times commits with three voters, and TPC-H on three compute processes, also while one of them is killed.

It takes the same input and arguments as `tpch.py`. All the processes share this machine, so the figures show what
replication and exchanges cost, and not what more machines gain.
"""

import argparse
import json
import os
import re
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psycopg
import tpch

COMMITS = 3000
COMPUTES = 3
FIRST_PORT = 19400


@contextmanager
def cluster(program: Path, folder: Path) -> Iterator[tuple[int, list[str]]]:
    """Gives the id of the process that supervises the others, and the URL of each compute node."""
    password = secrets.token_hex(16)
    command = [program, "cluster", "up", "--data", folder / "cluster", f"--compute={COMPUTES}"]
    command += [f"--first-port={FIRST_PORT + 20}", f"--pg-addr=127.0.0.1:{FIRST_PORT}"]
    command += [f"--http-addr=127.0.0.1:{FIRST_PORT + 19}"]
    with subprocess.Popen(command, env={"TARN_ADMIN_PASSWORD": password}, stdout=subprocess.PIPE, text=True) as up:
        try:
            next(line for line in up.stdout if line.startswith("Tarn is ready"))
            yield up.pid, [f"postgresql://postgres:{password}@127.0.0.1:{FIRST_PORT + n}" for n in range(COMPUTES)]
        finally:
            up.terminate()


def time_commits(label: str, url: str, pgbench: Path, folder: Path) -> None:
    insert, times = "INSERT INTO commits VALUES (1)", []
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS commits (n int)")
        for _ in range(COMMITS):
            began = time.perf_counter()
            connection.execute(insert)
            times.append((time.perf_counter() - began) * 1000)
    (folder / "insert.sql").write_text(insert)
    command = [pgbench, "--no-vacuum", "--client=16", "--time=5", "--file", folder / "insert.sql", url]
    rate = float(re.search(r"tps = ([\d.]+)", subprocess.check_output(command, text=True))[1])
    percentiles = statistics.quantiles(times, n=100)
    print(f"| {label} | {percentiles[49]:.2f} | {percentiles[98]:.2f} | {rate:,.0f} |", flush=True)


def explain(tarn: psycopg.Connection, script: list[str]) -> str:
    for statement in script:
        if statement.lower().startswith("select"):
            plan = "\n".join(line for (line,) in tarn.execute(f"EXPLAIN ANALYZE {statement}"))
        else:
            tarn.execute(statement)
    return plan


def last_compute(supervisor: int) -> int:
    children = [pid for file in Path(f"/proc/{supervisor}/task").glob("*/children") for pid in file.read_text().split()]
    name = f"compute-{COMPUTES}\0"
    return next(int(pid) for pid in children if name in Path(f"/proc/{pid}/cmdline").read_text())


def kill_during(tarn: psycopg.Connection, script: list[str], supervisor: int) -> float:
    """Kills a helper a third of the way through the query, gives the query's time, and awaits the helper."""
    usual, expected = tpch.run(tarn, script)
    killer = threading.Timer(usual / 3, os.kill, [last_compute(supervisor), signal.SIGKILL])
    killer.start()
    seconds, rows = tpch.run(tarn, script)
    killer.join()
    if rows != expected:
        sys.exit("a query has a wrong answer after a kill")
    while f"Nodes: {COMPUTES}" not in explain(tarn, script):
        time.sleep(0.5)
    return seconds


def time_queries(url: str, supervisor: int, folder: Path, scripts: list[list[str]], scale: float) -> None:
    duck = duckdb.connect(config={"autoinstall_known_extensions": False})
    with psycopg.connect(url, autocommit=True) as tarn:
        tpch.load(tarn, duck, folder, scale)
        print(f"| All 22 queries at scale {scale:g} (ms) | First run | Best | DuckDB | Ratio |\n|---|--:|--:|--:|--:|")
        for nodes in 1, COMPUTES:
            tarn.execute(f"SET tarn.query_nodes = {nodes}")
            tpch.report(f"`tarn.query_nodes = {nodes}`", *map(sum, zip(*tpch.compare(tarn, duck, scripts, 3))))
        plans = [explain(tarn, script) for script in scripts]
        spread = sum(f"Nodes: {COMPUTES}" in plan for plan in plans)
        print(f"\n{spread} queries ran on {COMPUTES} nodes. Query 1:", re.search("Rows Scanned: .*", plans[0])[0])
        tpch.change(tarn, duck, folder)
        tpch.compare(tarn, duck, scripts, 1)
        for number in 1, 9, 18:
            seconds = kill_during(tarn, scripts[number - 1], supervisor)
            print(f"With 1% of lineitem changed and a helper killed, query {number} took {seconds * 1000:,.0f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarn", type=Path)
    parser.add_argument("pgbench", type=Path)
    options, scale = parser.parse_args(), float(os.environ.get("TPCH_SCALE", "1"))
    scripts = [tpch.statements(number, text, scale) for number, text in enumerate(json.load(sys.stdin), 1)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| A commit of one row | p50 (ms) | p99 (ms) | A second, with 16 clients |\n|---|--:|--:|--:|")
        with tpch.started(options.tarn, folder) as url:
            time_commits("`tarn start`", url, options.pgbench, folder)
        with cluster(options.tarn, folder) as (supervisor, urls):
            # The first node to be asked becomes the owner.
            time_commits("Three voters", urls[0], options.pgbench, folder)
            time_commits("Three voters, through another compute node", urls[1], options.pgbench, folder)
            print()
            time_queries(urls[0], supervisor, folder, scripts, scale)


if __name__ == "__main__":
    main()

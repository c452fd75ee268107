"""Times the 22 TPC-H queries on Tarn's ordinary tables, beside DuckDB on Parquet files of the same rows.

It reads the query templates from standard input, as `make bench` provides them, and prints Markdown tables.
Every answer is checked against DuckDB's. The figures are not official TPC results.
"""

import argparse
import json
import math
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import duckdb
import psycopg

PRIMARY_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
# The specification's values for validation, and its limits on rows.
PARAMETERS = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|{fraction:.10f}",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
]
LIMITS = {2: 100, 3: 10, 10: 20, 18: 100, 21: 100}
# About one row of lineitem in a hundred.
CHANGES = [
    "UPDATE lineitem SET l_tax = 0.09, l_quantity = 1 WHERE l_partkey % 200 = 11",
    "DELETE FROM lineitem WHERE l_partkey % 200 = 12",
]
PGBENCH_SECONDS = 10
WARMING_ROUNDS = 5


def statements(number, template, scale):
    """A query, with whatever creates and drops its view around it."""
    values = PARAMETERS[number - 1].format(fraction=0.0001 / scale).split("|")
    text = re.sub(r":(\d+)", lambda found: values[int(found[1]) - 1], template)
    text = text.replace(":s", "").replace("day (3)", "day")
    limit = f" LIMIT {LIMITS[number]}" if number in LIMITS else ""
    return [statement.strip() + limit for statement in text.split(";") if statement.strip()]


def run(connection, script):
    for statement in script:
        began = time.perf_counter()
        cursor = connection.execute(statement)
        if statement.lower().startswith("select"):
            rows = cursor.fetchall()
            seconds = time.perf_counter() - began
    return seconds, rows


def same_value(ours, theirs):
    if isinstance(ours, Decimal):
        return math.isclose(ours, theirs, rel_tol=1e-12)
    return ours == theirs


def compare(tarn, duck, scripts, rounds):
    """For each query: Tarn's first time, its best, and DuckDB's best."""
    times = []
    for number, script in enumerate(scripts, 1):
        ours, theirs = ([run(connection, script) for _ in range(rounds)] for connection in (tarn, duck))
        rows, expected = ours[-1][1], theirs[-1][1]
        if len(rows) != len(expected) or not all(all(map(same_value, *pair)) for pair in zip(rows, expected)):
            sys.exit(f"query {number} has a wrong answer")
        times.append((ours[0][0], min(seconds for seconds, _ in ours), min(seconds for seconds, _ in theirs)))
    return times


def report(name, first, best, duck):
    print(f"| {name} | {first * 1000:,.0f} | {best * 1000:,.0f} | {duck * 1000:,.0f} | {best / duck:.2f} |", flush=True)


@contextmanager
def started(program, folder):
    """Runs Tarn with its defaults, and gives its URL."""
    password = secrets.token_hex(16)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TARN_")}
    command = [program, "start", "--data", folder / "tarn", "--pg-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"]
    environment["TARN_ADMIN_PASSWORD"] = password
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stdout if line.startswith("Tarn is ready"))
            yield f"postgresql://postgres:{password}@{ready.rpartition('@')[2].strip()}"
        finally:
            server.kill()


def load(tarn, duck, folder, scale):
    generator = Path(sys.executable).parent / "tpchgen-cli"
    subprocess.run([generator, "parquet", "-s", str(scale), "-o", folder], check=True, capture_output=True)
    for table, key in PRIMARY_KEYS.items():
        duck.read_parquet(str(folder / f"{table}.parquet")).create_view(table)
        rows, text = duck.table(table), folder / "rows.csv"
        columns = "".join(f"{name} {kind} NOT NULL, " for name, kind in zip(rows.columns, rows.types))
        tarn.execute(f"CREATE TABLE {table} ({columns} PRIMARY KEY ({key}))")
        rows.write_csv(str(text), header=False)
        with tarn.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy, text.open("rb") as lines:
            for block in iter(lambda: lines.read(1 << 20), b""):
                copy.write(block)
    tarn.execute("CHECKPOINT")


def change(tarn, duck, folder):
    """DuckDB gets a new file, and Tarn no checkpoint."""
    duck.execute("CREATE TABLE changed AS FROM lineitem")
    for statement in CHANGES:
        duck.execute(statement.replace("lineitem", "changed"))
    duck.table("changed").write_parquet(str(folder / "changed.parquet"))
    duck.execute("DROP TABLE changed")
    duck.read_parquet(str(folder / "changed.parquet")).create_view("lineitem")
    tarn.execute("; ".join(CHANGES))


def reads_beside(tarn, url, pgbench, script):
    """pgbench's reads a second: its best alone, and with a query looping."""

    def rate():
        options = ["--select-only", "--protocol=prepared", "--client=8", "--no-vacuum", f"--time={PGBENCH_SECONDS}"]
        printed = subprocess.run([pgbench, *options, url], check=True, capture_output=True, text=True).stdout
        return float(re.search(r"tps = ([\d.]+)", printed)[1])

    def loop():
        while not done.is_set():
            times.append(run(tarn, script)[0])

    subprocess.run([pgbench, "--initialize", "--scale=10", url], check=True, capture_output=True)
    tarn.execute("CHECKPOINT")
    # The row cache is full of TPC-H, so it warms slowly.
    before = max(rate() for _ in range(WARMING_ROUNDS))
    done, times, looping = threading.Event(), [], threading.Thread(target=loop)
    looping.start()
    beside = rate()
    done.set()
    looping.join()
    return max(before, rate()), beside, sum(times) / len(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarn", type=Path)
    parser.add_argument("pgbench", type=Path)
    parser.add_argument("--scale", type=float, default=float(os.environ.get("TPCH_SCALE", "1")))
    parser.add_argument("--rounds", type=int, default=int(os.environ.get("ROUNDS", "3")))
    options = parser.parse_args()
    scripts = [statements(number, text, options.scale) for number, text in enumerate(json.load(sys.stdin), 1)]
    duck = duckdb.connect(config={"autoinstall_known_extensions": False})
    with (
        tempfile.TemporaryDirectory() as folder,
        started(options.tarn, Path(folder)) as url,
        psycopg.connect(url, autocommit=True) as tarn,
    ):
        load(tarn, duck, Path(folder), options.scale)
        print(f"| Milliseconds, at scale {options.scale:g} | Tarn, first run | Tarn | DuckDB | Ratio |")
        print("|---|--:|--:|--:|--:|")
        times = compare(tarn, duck, scripts, options.rounds)
        for number, row in enumerate(times, 1):
            report(f"Query {number}", *row)
        report("All 22", *map(sum, zip(*times)))
        change(tarn, duck, Path(folder))
        report("All 22, with 1% of lineitem changed", *map(sum, zip(*compare(tarn, duck, scripts, options.rounds))))
        alone, beside, seconds = reads_beside(tarn, url, options.pgbench, scripts[0])
        print(f"\npgbench read {alone:,.0f} rows a second alone, and {beside:,.0f} ({beside / alone:.0%}) beside query 1,")
        print(f"which then took {seconds * 1000:,.0f} ms.")


if __name__ == "__main__":
    main()

"""Times nearest neighbours beside pgvector's HNSW, and ranked text search beside PostgreSQL's GIN with ts_rank.

It starts both servers on loopback, and prints Markdown tables. The data is synthetic, unless EMBEDDINGS names a NumPy
file of real vectors. Each server has its default settings for searching.
"""

import argparse
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psycopg
from tpch import started

VECTORS, DIMENSIONS, QUERIES, NEIGHBOURS = 100_000, 384, 200, 10
DOCUMENTS, VOCABULARY, TEXT_QUERIES = 500_000, 50_000, 40
FORMS = {"One word": "{}", "Two words, both": "{} & {}", "Three words, any": "{} | {} | {}"}
random = np.random.default_rng(1)


@contextmanager
def postgres(programs: Path, folder: Path, buffers: str = "2GB") -> Iterator[str]:
    """Runs PostgreSQL, which refuses to be root, and gives its URL."""
    as_owner = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    password, data = secrets.token_hex(16), folder / "postgres"
    (folder / "password").write_text(password)
    login = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile", folder / "password"]
    subprocess.run([*as_owner, programs / "initdb", "-D", data, "--locale=C.UTF-8", *login], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    settings = f"--port={port} --unix_socket_directories= --shared_buffers={buffers} --maintenance_work_mem=1GB"
    control = [*as_owner, programs / "pg_ctl", "-D", data, "-l", folder / "postgres.log", "--silent", "--wait"]
    subprocess.run([*control, "-o", f"{settings} --work_mem=64MB --max_wal_size=8GB --jit=off", "start"], check=True)
    try:
        yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
    finally:
        subprocess.run([*control, "--mode=immediate", "stop"], check=True)


def load(server: psycopg.Connection, target: str, rows: Iterable[tuple[int, str]]) -> None:
    with server.cursor().copy(f"COPY {target} FROM STDIN") as copy:
        for number, value in rows:
            copy.write(f"{number}\t{value}\n")


def seconds_for(server: psycopg.Connection, statement: str) -> float:
    began = time.perf_counter()
    server.execute(statement)
    return time.perf_counter() - began


def ask(server: psycopg.Connection, query: str, arguments: list[str]) -> tuple[float, list[list[float]]]:
    """The mean time of the second of two rounds, and the answers."""
    for _ in range(2):
        began = time.perf_counter()
        answers = [[row[0] for row in server.execute(query, {"sought": argument})] for argument in arguments]
    return (time.perf_counter() - began) / len(arguments), answers


def embeddings() -> np.ndarray:
    """By default, overlapping clusters in 48 dimensions, spread over many more."""
    if "EMBEDDINGS" in os.environ:
        return np.load(os.environ["EMBEDDINGS"])
    count = VECTORS * 3 // 2 + QUERIES
    points = random.normal(size=(500, 48))[random.integers(500, size=count)] + random.normal(size=(count, 48))
    return (points @ random.normal(size=(48, DIMENSIONS))).astype(np.float32)


def vectors(servers: list[psycopg.Connection]) -> None:
    points = embeddings()
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).round(5)
    texts = ["[" + ",".join(f"{value:.5f}" for value in point) + "]" for point in points]
    ids = np.arange(QUERIES, QUERIES + (len(points) - QUERIES) * 2 // 3)

    def report(name: str, condition: str, kept: np.ndarray) -> None:
        truth = kept[np.argsort(-points[:QUERIES] @ points[kept].T, axis=1)[:, :NEIGHBOURS]]
        query = f"SELECT id FROM item WHERE {condition} ORDER BY embedding <=> %(sought)s::vector LIMIT {NEIGHBOURS}"
        cells = []
        for server in servers:
            seconds, answers = ask(server, query, texts[:QUERIES])
            hits = sum(len(set(found) & set(wanted)) for found, wanted in zip(answers, truth))
            cells += [f"{1 / seconds:,.0f}", f"{hits / truth.size:.3f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    print(f"| {len(ids):,} vectors of {points.shape[1]} | Tarn, queries/s | Recall | pgvector, queries/s | Recall |")
    print("|---|--:|--:|--:|--:|")
    builds = []
    for server in servers:
        server.execute(f"CREATE EXTENSION vector; CREATE TABLE item (id int PRIMARY KEY, embedding vector({points.shape[1]}))")
        load(server, "item", ((number, texts[number]) for number in ids))
        builds.append(seconds_for(server, "CREATE INDEX ON item USING hnsw (embedding vector_cosine_ops)"))
        server.execute("ANALYZE item; CHECKPOINT")
    report("Nearest ten", "true", ids)
    report("With a filter that keeps 1%", "mod(id, 100) = 7", ids[ids % 100 == 7])
    new = np.arange(ids[-1] + 1, len(points))
    for server in servers:
        server.execute("DELETE FROM item WHERE id % 2 = 0")
        for batch in np.array_split(new, 100):
            load(server, "item", ((number, texts[number]) for number in batch))
        server.execute("CHECKPOINT")
    report("After half are replaced, in 100 commits", "true", np.concatenate([ids[ids % 2 == 1], new]))
    print(f"\nBuilding the index took Tarn {builds[0]:.1f} s and pgvector {builds[1]:.1f} s.\n")


def words(servers: list[psycopg.Connection]) -> None:
    """Words follow Zipf's law without its first fifty, as after stop words. A query's are drawn as a document's are."""
    chances = 1 / np.arange(50, VOCABULARY + 50)
    vocabulary = np.array([f"w{number}" for number in range(VOCABULARY)], dtype=object)
    lengths = random.integers(10, 70, size=DOCUMENTS)
    drawn = random.choice(vocabulary, size=lengths.sum(), p=chances / chances.sum())
    documents = [" ".join(document) for document in np.split(drawn, lengths.cumsum()[:-1])]
    builds = []
    for server in servers:
        server.execute("CREATE TABLE page (id int, body text, words tsvector GENERATED ALWAYS AS (to_tsvector('simple', body)) STORED)")
        load(server, "page (id, body)", enumerate(documents))
        builds.append(seconds_for(server, "CREATE INDEX page_words ON page USING gin (words)"))
        server.execute("VACUUM ANALYZE page")
        server.execute("CHECKPOINT")
    print(f"| Best ten of {DOCUMENTS:,} documents, ms | Tarn, `bm25` | Tarn, `ts_rank` | PostgreSQL, `ts_rank` |")
    print("|---|--:|--:|--:|")
    query = "SELECT {} FROM page WHERE words @@ %(sought)s::tsquery ORDER BY 1 DESC LIMIT 10"
    totals = np.zeros(3)
    for name, form in FORMS.items():
        sought = [form.format(*random.choice(drawn, size=3)) for _ in range(TEXT_QUERIES)]
        bm25, _ = ask(servers[0], query.format("bm25(words, %(sought)s::tsquery, 'page_words')"), sought)
        ours, theirs = (ask(server, query.format("ts_rank(words, %(sought)s::tsquery)"), sought) for server in servers)
        if ours[1] != theirs[1]:
            sys.exit(f"{name}: the ranks differ")
        times = np.array([bm25, ours[0], theirs[0]]) * 1000
        totals += times / len(FORMS)
        print(f"| {name} | {' | '.join(f'{mean:.2f}' for mean in times)} |", flush=True)
    print(f"| Mean | {' | '.join(f'{mean:.2f}' for mean in totals)} |")
    print(f"\nBuilding the index took Tarn {builds[0]:.1f} s and PostgreSQL {builds[1]:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarn", type=Path)
    parser.add_argument("programs", type=Path, help="the folder of PostgreSQL's programs")
    parser.add_argument("--only", choices=["vectors", "words"])
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        started(options.tarn, Path(folder)) as tarn_url,
        postgres(options.programs, Path(folder)) as postgres_url,
        psycopg.connect(tarn_url, autocommit=True) as tarn,
        psycopg.connect(postgres_url, autocommit=True) as peer,
    ):
        # A generic plan, which cannot know how rare a word is, would be unfair to PostgreSQL.
        peer.execute("SET plan_cache_mode = force_custom_plan")
        for measure in vectors, words:
            if options.only in (None, measure.__name__):
                measure([tarn, peer])


if __name__ == "__main__":
    main()

"""pgvector's own library, through psycopg and SQLAlchemy. The argument is a server's URL."""

import sys

import psycopg
import sqlalchemy
from pgvector import HalfVector, Vector
from pgvector.psycopg import register_vector
from pgvector.sqlalchemy import VECTOR

engine = sqlalchemy.create_engine(sys.argv[1].replace("postgresql:", "postgresql+psycopg:"))
item = sqlalchemy.Table(
    "item",
    sqlalchemy.MetaData(),
    sqlalchemy.Column("id", sqlalchemy.Integer, primary_key=True),
    sqlalchemy.Column("embedding", VECTOR(3)),
    sqlalchemy.Index("near", "embedding", postgresql_using="hnsw", postgresql_ops={"embedding": "vector_l2_ops"}),
)
item.create(engine)

with psycopg.connect(sys.argv[1]) as connection:
    register_vector(connection)
    with connection.cursor().copy("COPY item FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int4", "vector"])
        for number in range(100):
            copy.write_row([number, Vector([number, 0.5, -1])])
    for binary, placeholder in (False, "%t"), (True, "%b"):
        half = connection.execute(f"SELECT {placeholder}", [HalfVector([1.5, 2])], binary=binary).fetchone()[0]
        assert half.to_list() == [1.5, 2]
        query = f"SELECT id, embedding::real[] FROM item ORDER BY embedding <-> {placeholder} LIMIT 1"
        assert connection.execute(query, [Vector([7.2, 0, 0])], binary=binary).fetchall() == [(7, [7, 0.5, -1])]

with engine.connect() as connection:
    nearest = sqlalchemy.select(item).order_by(item.c.embedding.l2_distance([3.4, 0, 0])).limit(2)
    assert [list(row.embedding) for row in connection.execute(nearest)] == [[3, 0.5, -1], [4, 0.5, -1]]
    assert sqlalchemy.inspect(connection).get_columns("item")[1]["type"].dim == 3
print("ok")

"""Prints Iceberg tables from Tarn's bucket, one to a line, finding each by name as docs/storage.md says.

Usage: read.py STORE DATABASE 'SCHEMA.TABLE[ WHERE FILTER]'...
"""

import json
import os
import sys

from pyiceberg.io import load_file_io
from pyiceberg.table import StaticTable

store, database, *queries = sys.argv[1:]
# The settings for S3 come from the test, so that none are looked for elsewhere.
properties = json.loads(os.environ.get("PROPERTIES", "{}"))


def load(url):
    with load_file_io(properties, url).new_input(url).open() as stream:
        return json.loads(stream.read())


def show(value):
    if isinstance(value, bytes):
        return value.hex()
    return "NULL" if value is None else str(value)


folder = load(f"{store}/databases.json")["tenants"]["default"][database]
schemas = load(f"{folder}/tables.json")["schemas"]
for query in queries:
    name, _, condition = query.partition(" WHERE ")
    schema, table = name.split(".")
    if table not in schemas.get(schema, {}):
        print("absent")
        continue
    rows = StaticTable.from_metadata(schemas[schema][table], properties).scan(condition or "true").to_arrow()
    ordered = rows.sort_by(rows.column_names[0]).to_pylist()
    print(",".join(rows.column_names), *("|".join(map(show, row.values())) for row in ordered))

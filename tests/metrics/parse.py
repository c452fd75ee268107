"""Reads Prometheus' text format from a file with Prometheus' own client, and prints the samples as JSON."""

import json
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

families = list(text_string_to_metric_families(Path(sys.argv[1]).read_text(encoding="utf-8")))
assert len({family.name for family in families}) == len(families), "a family is in two places"
assert all(family.documentation and family.type != "unknown" for family in families)
samples = [sample for family in families for sample in family.samples]
series = {(sample.name, *sorted(sample.labels.items())) for sample in samples}
assert len(series) == len(samples), "a series has two values"
print(json.dumps([{"name": sample.name, "labels": sample.labels, "value": sample.value} for sample in samples]))

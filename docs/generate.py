"""Rewrites the manual's generated tables: settings from the configs, and results from benchmarks/results/.

A page asks for one with a line such as `<!-- generated: settings TRPOConfig -->` or
`<!-- generated: results trpo_speed -->`. The table replaces whatever stands between that and `<!-- end -->`.
"""

import dataclasses
import json
import re
import string
from pathlib import Path

import tfrl
from tfrl.core.settings import Settings, meanings

MANUAL = Path(__file__).parent
RESULTS = MANUAL.parent / "benchmarks/results"
REQUEST = re.compile(r"(<!-- generated: (\w+) (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown_table(rows: list[dict[str, str]]) -> str:
    """A table with a column for each key that any row has."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = ["| " + " | ".join(columns) + " |", "|---" * len(columns) + "|"]
    for row in rows:
        cells = [row.get(column, "") for column in columns]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def as_code(default: object) -> str:
    """A default as one would type it. Nested settings show only what differs from their own defaults."""
    if isinstance(default, Settings):
        values = {field: getattr(default, field.name) for field in dataclasses.fields(default)}
        changes = [f"{field.name}={as_code(value)}" for field, value in values.items() if value != field.default]
        return f"{type(default).__name__}({', '.join(changes)})"
    if type(default) is int and default >= 10_000:
        return f"{default:_}"
    return repr(default).replace("'", '"')


def settings_table(name: str) -> str:
    """Every setting of the config of that name, with its default and what its docstring says of it."""
    config_class = getattr(tfrl, name)
    defaults = config_class()
    meaning = meanings(config_class)
    rows = []
    for field in dataclasses.fields(config_class):
        label = f"`{field.name}`"
        if field.name in config_class.fixed_settings:
            label += " †"
        default = as_code(getattr(defaults, field.name))
        rows.append({f"`{name}` field": label, "Default": f"`{default}`", "Meaning": meaning[field.name]})
    return markdown_table(rows) + "\n\n† Shapes the stored state, and so cannot change when a run is resumed."


def describe(source: dict[str, str | bool]) -> str:
    """Where a row came from, in a sentence or two."""
    text = f"`{source['script']}` at {source['commit']}"
    if source["transcribed"]:
        text += ", transcribed"
    text += f". Machine: {source['machine']}."
    if "versions" in source:
        text += f" {source['versions']}."
    if "note" in source:
        text += f" {source['note']}"
    return text


def results_table(name: str) -> str:
    """The stored rows of that name, and their sources. Several sources are told apart by letters."""
    lines = (RESULTS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    stored = [json.loads(line) for line in lines]
    rows = [each["case"] | each["figures"] for each in stored]
    sources = [describe(each["source"]) for each in stored]
    letters = dict(zip(dict.fromkeys(sources), string.ascii_lowercase, strict=False))
    if len(letters) == 1:
        return f"{markdown_table(rows)}\n\n<sub>{sources[0]}</sub>"

    for row, source in zip(rows, sources, strict=True):
        row["Source"] = letters[source]
    legend = "<br>\n".join(f"({letter}) {source}" for source, letter in letters.items())
    return f"{markdown_table(rows)}\n\n<sub>{legend}</sub>"


def generated(page: str) -> str:
    """The text of a page, with its tables up to date."""
    makers = {"settings": settings_table, "results": results_table}

    def fill(request: re.Match[str]) -> str:
        opening, kind, name, closing = request.groups()
        return f"{opening}\n{makers[kind](name)}\n\n{closing}"

    return REQUEST.sub(fill, page)


if __name__ == "__main__":
    for path in MANUAL.glob("*.md"):
        path.write_text(generated(path.read_text(encoding="utf-8")), encoding="utf-8")

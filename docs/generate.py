"""Rewrites the manual's generated tables: settings from the configs, and results from benchmarks/results/.

A page asks for one with a line such as `<!-- generated: settings TRPOConfig -->` or
`<!-- generated: results trpo_speed -->`. The table replaces whatever stands between that and `<!-- end -->`.
Stored results that the results page does not ask for are added to it, under their script's docstring.
"""

import ast
import dataclasses
import json
import re
import shlex
import string
from pathlib import Path

import tfrl
from tfrl.core.settings import Settings, annotations, meanings

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
RESULTS_PAGE = ROOT / "docs/benchmarks.md"
REQUEST = re.compile(r"(<!-- generated: (\w+) ?(\w*) -->\n).*?(<!-- end -->)", re.DOTALL)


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
    for setting in annotations(config_class):
        label = f"`{setting}`"
        if setting in config_class.fixed_settings:
            label += " †"
        default = as_code(getattr(defaults, setting))
        rows.append({f"`{name}` field": label, "Default": f"`{default}`", "Meaning": meaning[setting]})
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


def stored_rows(name: str) -> list[dict[str, dict]]:
    """The rows of a table, as benchmarks/store.py describes them."""
    lines = (RESULTS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def results_table(name: str) -> str:
    """The stored rows of that name, and their sources. Several sources are told apart by letters."""
    stored = stored_rows(name)
    rows = [each["case"] | each["figures"] for each in stored]
    sources = [describe(each["source"]) for each in stored]
    letters = dict(zip(dict.fromkeys(sources), string.ascii_lowercase, strict=False))
    if len(letters) == 1:
        return f"{markdown_table(rows)}\n\n<sub>{sources[0]}</sub>"

    for row, source in zip(rows, sources, strict=True):
        row["Source"] = letters[source]
    legend = "<br>\n".join(f"({letter}) {source}" for source, letter in letters.items())
    return f"{markdown_table(rows)}\n\n<sub>{legend}</sub>"


def link(heading: str) -> str:
    """A link to a heading of the same page."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def contents_table(page: str) -> str:
    """A row for each subject of the page that has sections."""
    rows = []
    for subject in page.split("\n## ")[1:]:
        title = subject.splitlines()[0]
        sections = re.findall(r"^### (.*)", subject, re.MULTILINE)
        if sections:
            rows.append({"Subject": link(title), "Sections": ", ".join(map(link, sections))})
    return markdown_table(rows)


def append(page: str, text: str, position: int, heading: str) -> str:
    """Inserts text before the first heading after `position` that starts like `heading`, or else at the end."""
    end = page.find(f"\n{heading}", position)
    if end < 0:
        return f"{page}\n{text}\n"
    return f"{page[:end]}\n{text}\n{page[end:]}"


def with_section(page: str, script: Path, command: str) -> str:
    """Adds a section from the script's docstring, to the subject where the other scripts of its folder stand."""
    docstring = ast.get_docstring(ast.parse((ROOT / script).read_text(encoding="utf-8"))) or ""
    title, _, method = docstring.partition("\n\n")
    if not method or "\n" in title:
        raise ValueError(f"The docstring of {script} needs a heading on one line, an empty line, and the method.")
    section = f"### {title.removesuffix('.')}\n\n{method}\n\nThe command is `{command}`."

    folder = script.parent.name
    neighbour = page.find(f"`python -m benchmarks.{folder}.")
    if neighbour < 0:
        return f"{page}\n## {folder.replace('_', ' ').capitalize()}\n\n{section}\n"
    return append(page, section, neighbour, heading="## ")


def with_every_table(page: str) -> str:
    """The results page, where each stored table that it lacked is asked for in its script's section."""
    for path in sorted(RESULTS.glob("*.jsonl")):
        request = f"<!-- generated: results {path.stem} -->"
        if request in page:
            continue
        command_line = stored_rows(path.stem)[0]["source"]["script"]
        script = Path(shlex.split(command_line)[0])
        command = "python -m " + ".".join(script.with_suffix("").parts)
        mention = re.compile(rf"`{re.escape(command)}\b")
        if not mention.search(page):
            page = with_section(page, script, command)
        page = append(page, f"{request}\n<!-- end -->", mention.search(page).start(), heading="##")
    return page


def generated(path: Path) -> str:
    """The text of a page, with its tables up to date."""
    page = path.read_text(encoding="utf-8")
    if path == RESULTS_PAGE:
        page = with_every_table(page)
    makers = {"settings": settings_table, "results": results_table, "contents": lambda _: contents_table(page)}

    def fill(request: re.Match[str]) -> str:
        opening, kind, name, closing = request.groups()
        return f"{opening}\n{makers[kind](name)}\n\n{closing}"

    return REQUEST.sub(fill, page)


if __name__ == "__main__":
    for path in ROOT.glob("docs/*.md"):
        path.write_text(generated(path), encoding="utf-8")

"""Checks the C includes against the table in .ci/layers. Run it from the top of the sources."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

MOST_FILES = 16
LARGEST_CIRCLE = 3


def read_table(path: Path) -> dict[Path, set[Path]]:
    table: dict[Path, set[Path]] = {}
    for line in path.read_text().splitlines():
        if line and not line.startswith("#"):
            folder, names = line.split(":")
            allowed = {Path(folder)}
            for name in names.split():
                other = Path(name.rstrip("+"))
                if other not in table:
                    sys.exit(f"{path}: {folder} names {other}, which is not above it")
                allowed |= table[other] if name.endswith("+") else {other}
            table[Path(folder)] = allowed
    return table


def reachable(uses: dict[Path, set[Path]], start: Path) -> set[Path]:
    found, new = {start}, [start]
    while new:
        more = uses.get(new.pop(), set()) - found
        found |= more
        new += more
    return found


def complaints(table: dict[Path, set[Path]]) -> Iterator[str]:
    def row_of(path: Path) -> Path | None:
        return next((folder for folder in path.parents if folder in table), None)

    files = sorted(
        path for top in {f.parts[0] for f in table} for path in Path(top).rglob("*.[ch]")
    )
    uses: dict[Path, set[Path]] = {}  # x.c and x.h are one module
    for path in files:
        row = row_of(path)
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            uses.setdefault(path.with_suffix(""), set()).add(Path(name).with_suffix(""))
            if row is None or row_of(Path(name)) not in table[row]:
                yield f"{path}: .ci/layers does not let it include {name}"

    reach = {module: reachable(uses, module) for module in uses}
    circles = {frozenset(m for m in reach[at] if at in reach.get(m, ())) for at in uses}
    for circle in circles:
        if len(circle) > LARGEST_CIRCLE or len({module.parent for module in circle}) > 1:
            yield f"these include each other in a circle: {' '.join(sorted(map(str, circle)))}"
    for folder, count in Counter(path.parent for path in files if path.suffix == ".c").items():
        if count > MOST_FILES:
            yield f"{folder} has {count} .c files, and more than {MOST_FILES} call for a split"


if __name__ == "__main__":
    sys.exit("\n".join(complaints(read_table(Path(".ci/layers")))) or 0)

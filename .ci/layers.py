"""Checks that src/ keeps the layers that docs/architecture.md draws, and that no files import one another in a circle.

An import counts against the file that defines the item, whatever passes it on. Tests may import anything.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
Name = tuple[str, ...]


def sources() -> dict[Name, str]:
    """Each module's code, without comments or tests."""
    found = {}
    for file in (ROOT / "src").rglob("*.rs"):
        name = tuple(
            part for part in file.relative_to(ROOT / "src").with_suffix("").parts if part not in ("mod", "lib")
        )
        if not {"tests", "testing", "main"} & set(name):
            found[name] = re.split(r"#\[cfg\(test\)\]\n(?:pub )?mod \w+ \{", re.sub(r"//.*", "", file.read_text()))[0]
    return found


def expand(tree: str) -> Iterator[tuple[Name, str]]:
    """The paths of a `use`, each with the name that it brings in."""
    if innermost := re.search(r"((?:\w+::)+)\{([^{}]*)\}", tree):
        items = ", ".join(innermost[1] + item.strip() for item in innermost[2].split(",") if item.strip())
        yield from expand(tree.replace(innermost[0], items))
        return
    for item in tree.split(","):
        path, _, alias = item.strip().partition(" as ")
        parts = tuple(path.removesuffix("::self").split("::"))
        yield parts, alias or parts[-1]


CODE = sources()
USE = r"\buse ([\w:{},*\s]+);"
USES = {
    module: {name: path for tree in re.findall(USE, code) for path, name in expand(tree)}
    for module, code in CODE.items()
}


def definer(module: Name, path: Name) -> Name | None:
    """The module that defines what `path` means in `module`, or None for another crate's."""
    if path[0] not in ("crate", "super", "self", *USES[module]) and (*module, path[0]) not in CODE:
        return None
    for i, part in enumerate(path):
        if part in ("crate", "super", "self"):
            module = {"crate": (), "super": module[:-1], "self": module}[part]
        elif (*module, part) in CODE:
            module = (*module, part)
        elif part in USES[module] and USES[module][part][0] != part:
            return definer(module, USES[module][part] + path[i + 1 :])
        else:
            break
    return module


def imports(module: Name) -> set[Name]:
    body = re.sub(USE + r"|\bmod \w+;", "", CODE[module])
    paths = {tuple(path.split("::")) for path in re.findall(r"(?<![\w:.])\w+(?:::\w+)*", body)}
    named = (path for path in paths if len(path) > 1 or path[0] in USES[module])
    return {found for path in named if (found := definer(module, path)) not in (None, module)}


def main() -> None:
    drawing = (ROOT / "docs/architecture.md").read_text().split("```")[1].strip().splitlines()
    layers = [re.findall(r"(\w+)(?:/|\.rs)", re.split(r"\s{3,}", line)[0]) for line in drawing]
    height = {folder: -line for line, folders in enumerate(layers) for folder in folders}
    graph = {module: imports(module) for module in CODE if module}
    faults = [f"the drawing lacks {folder}" for folder in {module[0] for module in graph} - set(height)]
    for module, used in graph.items():
        for other in used:
            if other[:1] != module[:1] and height.get(other[0] if other else "", 1) >= height.get(module[0], 2):
                faults.append(f"{'/'.join(module)} uses {'/'.join(other)}, which is not under it")
    while True:
        try:
            TopologicalSorter(graph).prepare()
            break
        except CycleError as error:
            circle = error.args[1][::-1]
            faults.append("a circle: " + " uses ".join("/".join(module) for module in circle))
            graph[circle[0]].discard(circle[1])
    sys.exit("\n".join(sorted(faults)) or None)


if __name__ == "__main__":
    main()

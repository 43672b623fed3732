# ruff: noqa: ANN001, ANN201
"""Write the parts of the docs that come from the code. Every Sphinx build runs this."""

import ast
import inspect
import reprlib
from importlib import import_module
from pathlib import Path

import cortalign

DOCS = Path(__file__).parent
PACKAGE = DOCS.parent / "src" / "cortalign"

API_INTRODUCTION = """\
<!-- Written by docs/generated_pages.py: edit the docstrings instead. -->

# API

These are all the public names; everything else may change without notice. Call them as
`ca.io.read_words`, after `import cortalign as ca`. They share the [conventions](conventions.md).
"""
# The API page's sections, each with the folders whose public names it lists.
TASKS = {
    "Describe an array, and report": [""],
    "Read and prepare": ["io", "preprocessing", "transcripts", "anatomy"],
    "Describe the stimulus": ["acoustics", "linguistics", "embeddings", "rnnt"],
    "Fit": ["regression/words", "regression/trf", "regression/layers"],
    "Compare and test": ["regression/compare", "stats"],
    "Draw": ["plotting"],
    "Try it without data": ["datasets"],
}
# In the import diagram, in pixels.
WIDTH, ROW, BOX_WIDTH, BOX_HEIGHT = 760, 95, 116, 32


def subpackages():
    """Return the library and its public subpackages, by name."""
    members = {"cortalign": cortalign} | {n: getattr(cortalign, n) for n in cortalign.__all__}
    return {name: member for name, member in members.items() if inspect.ismodule(member)}


def source_files(package):
    """Return the file that defines each public name, relative to the library's folder."""
    folder = Path(package.__file__).parent
    stub = ast.parse((folder / "__init__.pyi").read_text(encoding="utf-8"))
    imports = [line for line in stub.body if isinstance(line, ast.ImportFrom) and line.module]
    files = {}
    for line in imports:
        module = Path(*package.__name__.split(".")[1:], *line.module.split("."))
        file = module / "__init__.py" if (PACKAGE / module).is_dir() else module.with_suffix(".py")
        files |= {alias.name: file.as_posix() for alias in line.names}
    return files


def public_members(subpackage):
    """Return what a subpackage exports: functions, then classes and constants."""
    names = sorted(
        source_files(subpackage), key=lambda name: (not name.islower(), name.isupper(), name)
    )
    return {name: getattr(subpackage, name) for name in names}


def summary(member):
    """Return the first line of a docstring as Markdown, or the value of a constant."""
    if not callable(member):
        return f"The constant `{reprlib.repr(member)}`."
    return inspect.getdoc(member).splitlines()[0].replace("``", "`").replace("|", r"\|")


def api_page():
    """Return tables of summaries by task, with links to the source."""
    lines = [API_INTRODUCTION]
    for task, folders in TASKS.items():
        lines.append(f"## {task}\n")
        for folder in folders:
            name = folder.partition("/")[0]
            package = getattr(cortalign, name) if name else cortalign
            if name:
                about = import_module(f"cortalign.{folder.replace('/', '.')}").__doc__
                lines.append(f"**`ca.{name}`**: {about.splitlines()[0]}\n")
            files = source_files(package)
            lines += ["| Name | Summary |", "|---|---|"]
            lines += [
                f"| [`{public}`](../src/cortalign/{files[public]}) | {summary(member)} |"
                for public, member in public_members(package).items()
                if files[public].startswith(folder)
            ]
            lines.append("")
    return "\n".join(lines)


def reference_page(name, subpackage):
    """Return the autodoc directives for one subpackage."""
    parts = [f"{name}\n{'=' * len(name)}", f".. automodule:: {subpackage.__name__}"]
    for public, member in public_members(subpackage).items():
        if inspect.isclass(member):
            base = "ndarray, BaseException" if subpackage is cortalign else "Module"
            parts.append(f".. autoclass:: {public}\n   :members:\n   :inherited-members: {base}")
        elif callable(member):
            parts.append(f".. autofunction:: {public}")
        else:
            parts.append(f".. data:: {public}\n\n   ``{member!r}``")
    return "\n\n".join(parts) + "\n"


def allowed_imports():
    """Return the table to which the tests hold the subpackages' imports."""
    tests = ast.parse((DOCS.parent / "tests/core/test_layout.py").read_text(encoding="utf-8"))
    assignments = {
        ast.unparse(line.targets[0]): line.value
        for line in tests.body
        if isinstance(line, ast.Assign)
    }
    return ast.literal_eval(assignments["MAY_IMPORT"])


def import_diagram(imports):
    """Return an SVG with each subpackage above those that it may import."""
    imports = {name: sorted(below) for name, below in imports.items() if name[0] != "_"}
    places, rows = {}, []
    while waiting := [name for name in imports if name not in places]:
        # A row holds all whose imports are placed, each as near as it can be to those.
        row = [name for name in waiting if set(imports[name]) <= set(places)]
        row.sort(key=lambda name: mean([places[below][0] for below in imports[name]]))
        places |= {name: (WIDTH * (i + 0.5) / len(row), len(rows)) for i, name in enumerate(row)}
        rows.append(row)
    tops = {name: (x, 10 + ROW * (len(rows) - 1 - level)) for name, (x, level) in places.items()}
    floor = 10 + ROW * (len(rows) - 1) + BOX_HEIGHT + 20
    shapes = [box(name, *top, BOX_WIDTH) for name, top in tops.items()]
    shapes += [
        arrow(tops[name], tops[below])
        for name, direct in imports.items()
        for below in direct
        if not any(below in imports[other] for other in direct)
    ]
    shapes.append(box("_core, which all of them import", WIDTH / 2, floor, WIDTH - 20))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
            f'viewBox="0 0 {WIDTH} {floor + BOX_HEIGHT + 10}" font-family="sans-serif">',
            '<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" '
            'markerHeight="8" orient="auto"><path d="M0 0L8 4L0 8z" fill="#555"/></marker>',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def mean(values):
    """Return the mean, or 0 if there are no values."""
    return sum(values) / max(len(values), 1)


def arrow(start, end):
    """Join the bottom of one box to the top of another."""
    lean = (end[0] - start[0]) / WIDTH * BOX_WIDTH / 2
    points = f"M{start[0] + lean:.0f} {start[1] + BOX_HEIGHT}L{end[0] - lean:.0f} {end[1]}"
    return f'<path d="{points}" stroke="#555" marker-end="url(#head)"/>'


def box(label, x, y, width):
    """Draw a labelled box whose top is centred on (x, y)."""
    return (
        f'<rect x="{x - width / 2:.0f}" y="{y}" width="{width}" height="{BOX_HEIGHT}" rx="5" '
        f'fill="#e3effa" stroke="#0072b2"/>'
        f'<text x="{x:.0f}" y="{y + 21}" text-anchor="middle" font-size="15">{label}</text>'
    )


def write_all():
    """Write each file that has changed. Only `reference/` is left out of version control."""
    files = {"api.md": api_page(), "figures/imports.svg": import_diagram(allowed_imports())}
    files |= {f"reference/{n}.rst": reference_page(n, p) for n, p in subpackages().items()}
    for name, text in files.items():
        path = DOCS / name
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_all()

# ruff: noqa: ANN001, ANN201
"""Sphinx settings. Build with ``sphinx-build -W --keep-going -b html docs build/html``."""

import re
import sys
from pathlib import Path

import cortalign
from cortalign._core.results import Result

sys.path.insert(0, str(Path(__file__).parent))
import generated_pages

project = "cortalign"
release = cortalign.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False


def adapt_page(app, name, source):
    """Give Sphinx its own markup for two pages that are plain Markdown on a code host."""
    if name == "api":
        link = r"\[`(\w+)`\]\(\.\./src/cortalign/(?:_\w+|(\w+))/[\w/]+\.py\)"
        source[0] = re.sub(link, reference_to, source[0])
        source[0] += toctree([f"reference/{name}" for name in generated_pages.subpackages()])
    if name == "index":
        for section in source[0].split("\n## ")[1:]:
            if pages := re.findall(r"^\| \[(.+?)\]\(([\w-]+)\.md\)", section, re.MULTILINE):
                entries = [f"{title} <{page}>" for title, page in pages]
                source[0] += toctree([f":caption: {section.splitlines()[0]}", *entries])


def reference_to(link):
    """Turn a link to a name's source into one to its entry in the reference."""
    return f"{{py:obj}}`~{'.'.join(filter(None, ['cortalign', link[2], link[1]]))}`"


def toctree(lines):
    """Return a table of contents that shows only in the sidebar."""
    return "\n".join(["", "```{toctree}", ":hidden:", *lines, "```", ""])


def hide_result_signature(app, what, name, member, options, signature, returns):
    """Users receive results and never construct them."""
    return ("", None) if isinstance(member, type) and issubclass(member, Result) else None


def setup(app):
    """Write the generated pages, and connect the hooks."""
    generated_pages.write_all()
    app.connect("source-read", adapt_page)
    app.connect("autodoc-process-signature", hide_result_signature, priority=100)

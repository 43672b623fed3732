"""The docs quote the code truly."""

import ast
import re
from pathlib import Path

import cortalign

DOCS = Path(__file__).parents[1] / "docs"


def test_troubleshooting_quotes_messages_that_exist():
    literals = "\n".join(
        node.value
        for path in Path(cortalign.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (DOCS / "troubleshooting.md").read_text(encoding="utf-8")
    messages = re.findall(r"^\| `(.+?)` \|", page, re.MULTILINE)
    parts = [part.strip() for message in messages for part in message.split("…")]
    assert len(messages) > 20
    assert not [part for part in parts if part not in literals]

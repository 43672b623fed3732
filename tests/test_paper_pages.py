"""Every call that the two paper pages name exists, and takes the keywords shown."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import cortalign as ca

DOCS = Path(__file__).parents[1] / "docs"
CALL = re.compile(rf"`((?:{'|'.join(ca.__all__)})\.\w+)(?:\((.*?)\))?`")


@pytest.mark.parametrize("page", ["goldstein.md", "keshishian.md"])
def test_the_calls_exist(page):
    calls = CALL.findall((DOCS / page).read_text(encoding="utf-8"))
    assert len(calls) > 50
    for name, arguments in calls:
        known = set(inspect.signature(attrgetter(name)(ca)).parameters)
        assert set(re.findall(r"(\w+)=", arguments)) <= known, name

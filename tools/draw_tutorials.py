"""Run a tutorial, and save the figures that its page under docs/ shows.

python tools/draw_tutorials.py goldstein keshishian
"""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
SHOWN = {
    "goldstein": {"Figure 5": "goldstein"},
    "keshishian": {"Figure 1": "keshishian", "Figure 3": "keshishian-decoding"},
}

plt.switch_backend("Agg")
for name in sys.argv[1:] or SHOWN:
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    for title, file in SHOWN[name].items():
        plt.figure(title).savefig(ROOT / "docs" / "figures" / f"{file}.png", dpi=80)
    plt.close("all")

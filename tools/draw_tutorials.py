"""Run a tutorial, and save the figure that its page under docs/ shows.

python tools/draw_tutorials.py goldstein keshishian
"""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
SHOWN = {"goldstein": "Figure 5", "keshishian": "Figure 1"}

plt.switch_backend("Agg")
for name in sys.argv[1:] or SHOWN:
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    plt.figure(SHOWN[name]).savefig(ROOT / "docs" / "figures" / f"{name}.png", dpi=80)
    plt.close("all")

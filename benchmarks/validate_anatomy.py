"""How often do the atlas's labels agree with those published for real contacts?

The five tables of OpenNeuro ds004080 give fsaverage positions, and Destrieux labels from each
patient's own FreeSurfer reconstruction. The method was chosen on the first two.
"""

import os
from pathlib import Path

import pandas as pd

import cortalign as ca
from cortalign.anatomy.atlases import _regions

files = sorted(Path(os.environ["CORTALIGN_TEST_DATA"], "electrodes").glob("*_electrodes.tsv"))
published = pd.concat(
    ca.io.read_electrodes(file).assign(patient=file.name.split("_")[0], held_out=number > 1)
    for number, file in enumerate(files)
).query("label != ''")
ours = ca.anatomy.label_electrodes(published)
desikan = ca.anatomy.label_electrodes(published, atlas="desikan")
region = published.label.map(_regions("destrieux")).to_numpy(object)
agrees = published[["patient", "held_out"]].assign(
    label=ours.label.to_numpy() == published.label.to_numpy(),
    region=pd.Series(1.0 * (ours.region.to_numpy() == region)).where(pd.notna(region)).to_numpy(),
    desikan=pd.Series(1.0 * (desikan.region.to_numpy() == region))
    .where(pd.notna(region))
    .to_numpy(),
)
for by in ("patient", "held_out"):
    print(agrees.groupby(by)[["label", "region", "desikan"]].agg(["mean", "count"]).round(3))
print(agrees[["label", "region", "desikan"]].agg(["mean", "count"]).round(3))

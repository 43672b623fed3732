# From raw recordings in a BIDS folder to one HTML report, with every default:
#
#     python examples/bids_to_report.py folder
#
# Each run's events.tsv must list its words, and its sound as stim_file. To try it without data,
# simulate three patients with ca.datasets.write_bids("folder"). It writes report.html.

import sys
from pathlib import Path

import cortalign as ca

patients, electrodes, tests, controls = {}, {}, {}, {}
for folder in sorted(Path(sys.argv[1]).glob("sub-*/")):
    name = folder.name.removeprefix("sub-")
    patients[name] = patient = ca.io.read_bids(sys.argv[1], subject=name)
    electrodes[name] = ca.anatomy.label_electrodes(patient.electrodes)
    # If a channel is the microphone, this also removes the electrodes into which sound bleeds.
    gamma = ca.preprocessing.preprocess_goldstein(patient.recordings)
    features = ca.embeddings.whisper_speech(patient.audio, patient.words, stride=10)
    tests[name] = ca.regression.shift_test(features, gamma, patient.words, stride=0.1)
    controls[name] = ca.regression.control_tests(
        features, gamma, patient.words, audio=patient.audio
    )

regions = ca.regression.average_regions(
    tests, {name: table.set_index("name").region for name, table in electrodes.items()}
)
ca.report("report.html", [tests, controls, regions], electrodes=electrodes, recordings=patients)

"""Real measurements, from a file to a model, a damper and a report.

    python examples/silverbox.py SNLS80mV.csv [PAGE]

The Silverbox is an electronic oscillator with a cubic spring (Wigren and Schoukens, ECC 2013). Its recording is at
nonlinearbenchmark.org. The damper is only simulated.
"""

import sys

import vibroc

recording = vibroc.read(sys.argv[1], inputs="V1", outputs="V2", dt=1 / 610.35)
training, test = recording[40_650:105_712], recording[105_712:127_400]  # the benchmark's own split
model = vibroc.fit(training)
report = vibroc.report(model, test, vibroc.damp(model, delay=1), board="ds1104")
print(report)
print("Wrote", report.save(sys.argv[2] if len(sys.argv) > 2 else "silverbox.html"))

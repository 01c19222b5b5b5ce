"""Races fwdgraph against the other ways to run a network from Python. See `python -m benchmarks --help`."""

import os
import sys

# Both runtimes report their use over the network unless they are stopped before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then takes its own stub

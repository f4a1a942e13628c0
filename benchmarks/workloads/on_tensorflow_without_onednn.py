"""TensorFlow's workloads with its own pooling kernels, which older CPUs get by default."""

import importlib
import os

# TensorFlow reads this when it is imported.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
_workloads = importlib.import_module(".on_tensorflow", __package__)

HEADING, WORKLOADS = _workloads.HEADING, _workloads.WORKLOADS

import subprocess
import sys

import onnxruntime
import pytest

from typevec.runtime import devices

SCRIPT = """
import sys
from pathlib import Path
from typevec.export.cache import Graphs
from typevec.model.folder import Model
from typevec.runtime.devices import choose_device
graphs, device = Graphs(Model.load(Path(sys.argv[1]))), choose_device("auto")
graphs.engine(device, graphs.choose_precision(device, "auto"))
print(device.hardware, "onnxruntime" in sys.modules)
"""


@pytest.mark.skipif(bool(devices.gpu_names()), reason="only ONNX Runtime can try a GPU")
def test_onnx_runtime_is_not_imported_before_a_model_runs(graphs):
    graphs.choose_precision(devices.CPU, "auto")
    line = [sys.executable, "-c", SCRIPT, graphs.model.folder]
    printed = subprocess.check_output(line, text=True)
    assert printed.endswith(f"onnxruntime {onnxruntime.__version__} False\n")

"""onnxruntime as the oracle for ONNX files."""

import onnx
import onnxruntime
from checks import assert_close

from litenn.core.trees import map_leaves


def leaves(tree):
    found = []
    map_leaves(found.append, tree)
    return found


def run_file(path, *arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})


def assert_file_gives(path, arrays, expected, tolerance=1e-4):
    onnx.checker.check_model(path, full_check=True)
    for result, wanted in zip(run_file(path, *leaves(arrays)), leaves(expected), strict=True):
        assert_close(result, wanted, tolerance)

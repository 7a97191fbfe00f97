"""Which of litenn's element types stands for each of ONNX's."""

from typing import Literal

from onnx import TensorProto

from litenn.compiler.graph import BOOL, FLOAT32, INT32, UINT8, DType

DTYPES: dict[int, DType] = {
    **dict.fromkeys(
        (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE), FLOAT32
    ),
    **dict.fromkeys((TensorProto.INT32, TensorProto.INT64), INT32),
    TensorProto.UINT8: UINT8,
    TensorProto.BOOL: BOOL,
}

FloatType = Literal[1, 10, 11, 16]
ElementType = Literal[FloatType, 2, 6, 7, 9]  # the keys above, for attributes

"""Which of litenn's element types stands for each of ONNX's."""

from typing import Literal

from onnx import TensorProto

from litenn.graph import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, UINT8, UINT32, DType

DTYPES: dict[int, DType] = {
    **dict.fromkeys(
        (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE), FLOAT32
    ),
    **dict.fromkeys((TensorProto.INT32, TensorProto.INT64), INT32),
    TensorProto.UINT8: UINT8,
    TensorProto.UINT32: UINT32,
    TensorProto.BOOL: BOOL,
}
ROUNDED_TO: dict[int, DType] = {TensorProto.FLOAT16: FLOAT16, TensorProto.BFLOAT16: BFLOAT16}  # by a cast

FloatType = Literal[1, 10, 11, 16]
ElementType = Literal[FloatType, 2, 6, 7, 9, 12]  # the keys of DTYPES, for attributes

"""Reads a kernel's parameters from its text. A driver may crash on an argument of the wrong kind."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from litenn.graph import ELEMENT_TYPES, NARROW_TYPES, DType

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(r"\b(?:__)?kernel\b[^;{]*?\bvoid\b[^;{]*?\b(?!__)(\w+)\s*\(([^;{()]*)\)[^;{]*\{")
_TYPE = re.compile(r"\b(unsigned\s+|u)?(char|short|int|long|half|float|double)(\d*)\b")
_CODES = {"char": "b", "short": "h", "int": "i", "long": "q", "half": "e", "float": "f", "double": "d"}


class Parameter(NamedTuple):
    text: str
    start: int  # in the source

    @property
    def is_pointer(self) -> bool:
        return "*" in self.text or "[" in self.text

    @property
    def is_local(self) -> bool:
        return re.search(r"\b(__)?local\b", self.text) is not None

    @property
    def is_typedef(self) -> bool:
        return _TYPE.search(self.text) is None

    def holds(self, dtype: DType) -> bool:
        """Whether values of `dtype` have the declared kind and size. A typedef is taken on trust."""
        found = _TYPE.search(self.text)
        if found is None:
            return True
        declared = np.dtype(_CODES[found[2]])
        if dtype in NARROW_TYPES and declared == np.int16:  # the bits
            return self.is_pointer
        is_alike = (declared.kind == "f", declared.itemsize) == (dtype.kind == "f", dtype.itemsize)
        return is_alike and (self.is_pointer or not found[3])

    def __str__(self) -> str:
        return " ".join(self.text.split())


class Signature(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    body_start: int


def without_comments(source: str) -> str:
    """`source` with spaces for its comments, so that the rest stays in its place."""
    return _COMMENT.sub(lambda comment: re.sub(r"[^\n]", " ", comment[0]), source)


@functools.lru_cache(maxsize=1024)
def signatures(source: str) -> list[Signature]:
    """Of each kernel that `source` defines."""
    return [
        Signature(
            kernel[1],
            tuple(
                Parameter(each[0], kernel.start(2) + each.start())
                for each in re.finditer(r"[^,\s][^,]*", kernel[2])
            ),
            kernel.end(),
        )
        for kernel in _KERNEL.finditer(without_comments(source))
    ]


def with_numbers_in_buffers(source: str, signature: Signature, dtypes: Mapping[int, DType]) -> str:
    """`source`, with the number parameters at these positions read from buffers. No line moves."""
    for position in sorted(dtypes, reverse=True):
        source, signature = _with_buffer(source, signature, signature.parameters[position], dtypes[position])
    return source


def _with_buffer(source: str, signature: Signature, number: Parameter, dtype: DType) -> tuple[str, Signature]:
    declaration, body = number.text.rstrip(), signature.body_start
    buffer = f"{declaration.split()[-1]}_in_buffer"
    pointer = f"__global const {ELEMENT_TYPES[dtype].stored}* {buffer}"
    head = source[: number.start] + pointer + source[number.start + len(declaration) : body]
    return f"{head} {number} = *{buffer};{source[body:]}", signature._replace(body_start=len(head))

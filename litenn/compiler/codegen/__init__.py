"""Turns fused groups into statements, and prints those as OpenCL C. Ops write their code with these."""

from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.drafts import Draft, HostCall
from litenn.compiler.codegen.expressions import Expression, Variable, all_of, code
from litenn.compiler.codegen.index import Index
from litenn.compiler.codegen.items import for_each_item
from litenn.compiler.codegen.terms import Add
from litenn.compiler.codegen.writer import KernelWriter, Setting, Storage

__all__ = [
    "Add",
    "Body",
    "Draft",
    "Expression",
    "HostCall",
    "Index",
    "KernelWriter",
    "Setting",
    "Storage",
    "Variable",
    "all_of",
    "code",
    "for_each_item",
]

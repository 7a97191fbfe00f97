"""A *chain* is a run of ops that treat each row by itself. One kernel takes a tile of rows through all of it.

Read `rows.py`, `finding.py` and `links.py` for the graph, `tiling.py` for the choices, and `writing.py` for
the text. They need to know the ops, so this package stands above those, and lends the compiler its passes.
"""

from litenn.chains.finding import chains_of, in_one_kernel
from litenn.compiler import build, loop

build.chain_finders.append(chains_of)
loop.step_joiners.append(in_one_kernel)

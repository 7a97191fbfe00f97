"""A *chain* is a run of ops that treat each row by itself. One kernel takes a tile of rows through all of it.

`finding.py` and `copying.py` make its graph, `costs.py` chooses its layout, and `writing.py` gives its text.
They need to know the ops, so this package stands above those, and lends the compiler its two passes.
"""

from litenn.chains.finding import chains_of, in_one_kernel
from litenn.compiler import build, loop

build.chain_finders.append(chains_of)
loop.step_joiners.append(in_one_kernel)

"""The recorded graph: values, their element types, sizes and views, and the kinds of op that compute them."""

from litenn.graph.batching import *
from litenn.graph.copies import *
from litenn.graph.dtypes import *
from litenn.graph.kinds import *
from litenn.graph.nodes import *
from litenn.graph.padding import *
from litenn.graph.program import *
from litenn.graph.rewriting import *
from litenn.graph.scope import *
from litenn.graph.sizes import *
from litenn.graph.span import *
from litenn.graph.view import *

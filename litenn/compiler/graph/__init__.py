"""The recorded graph: values, their element types and views, and the kinds of op that compute them."""

from litenn.compiler.graph.dtypes import *
from litenn.compiler.graph.kinds import *
from litenn.compiler.graph.nodes import *
from litenn.compiler.graph.scope import *
from litenn.compiler.graph.view import *

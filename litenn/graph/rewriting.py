"""The walk that transforms share: it gives each node of a traced function a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from litenn.graph.copies import packed
from litenn.graph.nodes import Node, is_packed, viewed
from litenn.graph.program import uncomputed
from litenn.graph.scope import Scope
from litenn.graph.view import View


@dataclass(frozen=True)
class Before:
    """Holds the nodes that are older than `serial`. A walk through a function's graph stops at them."""

    serial: float

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.serial < self.serial


class Rewriting:
    """Starts from new nodes that are `given` for some old ones. By itself, it leaves all others alone."""

    def __init__(self, given: Mapping[Node, Node], outside: Before = Before(0)) -> None:
        self.new, self._outside = dict(given), outside
        self._serials = {old.serial: new.base.serial for old, new in given.items() if old.base is old}

    def __getitem__(self, node: Node) -> Node:
        return self.new.get(node, node)

    def add(self, roots: Iterable[Node]) -> None:
        """Rewrite all that the `roots` depend on."""
        for node in uncomputed(roots, self._outside):
            if node not in self.new and (new := self._rewritten(node)) is not None:
                self.new[node] = new
                if node.base is node:
                    self._serials[node.serial] = new.base.serial
                    self._pass_on_hints(node, self._scope_for(node))

    def _rewritten(self, node: Node) -> Node | None:
        """None if it stays."""
        return None

    def _scope_for(self, node: Node) -> Scope:
        return node.scope

    def _pass_on_hints(self, node: Node, scope: Scope) -> None:
        """The new nodes get the old ones' names in kernels, and their types under "mixed"."""
        for old in (node, *node.inputs):
            if role := node.scope.roles.get(old.base.serial):
                scope.roles[self[old].base.serial] = role
        if (model := node.scope.models.get(node.serial)) is not None:
            scope.models[self[node].base.serial] = self._serials.get(model, model)


def view_into(whole: Node, view: View) -> Node:
    """That `view` of the elements of `whole`, which may be a view itself."""
    through = None if is_packed(whole) else view.through(whole.view)
    return viewed(whole, through) if through else viewed(packed(whole), view)

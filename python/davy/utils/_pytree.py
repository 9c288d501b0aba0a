"""Takes nested containers apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Context: TypeAlias = Any
PyTree: TypeAlias = Any
_IsLeaf: TypeAlias = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: Callable[[Any], tuple[list[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]
    flatten_with_keys_fn: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class MappingKey:
    key: Any


@dataclass(frozen=True)
class SequenceKey:
    idx: int


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: type,
    flatten_fn: Callable[[Any], tuple[list[Any], Context]],
    unflatten_fn: Callable[[Iterable[Any], Context], Any],
    *,
    serialized_type_name: str | None = None,
    flatten_with_keys_fn: Callable[[Any], Any] | None = None,
) -> None:
    """Makes `cls` a container: `flatten_fn` gives its children, and a context for `unflatten_fn`."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls.__name__} is a container already")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


def _dict_flatten(mapping: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(mapping.values()), list(mapping)


def _dict_flatten_with_keys(mapping: dict[Any, Any]) -> tuple[list[Any], Context]:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


def _dict_unflatten(values: Iterable[Any], keys: Context) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


register_pytree_node(tuple, lambda items: (list(items), None), lambda items, _: tuple(items))
register_pytree_node(list, lambda items: (list(items), None), lambda items, _: list(items))
register_pytree_node(deque, lambda items: (list(items), items.maxlen), deque)
register_pytree_node(dict, _dict_flatten, _dict_unflatten)
register_pytree_node(
    OrderedDict, _dict_flatten, lambda values, keys: OrderedDict(_dict_unflatten(values, keys))
)
register_pytree_node(
    defaultdict,
    lambda mapping: (list(mapping.values()), [mapping.default_factory, list(mapping)]),
    lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
)
_NAMED_TUPLE = NodeDef(
    NamedTuple, lambda items: (list(items), type(items)), lambda items, kind: kind._make(items)
)


@dataclass(frozen=True)
class TreeSpec:
    """How leaves were nested. The `type` of a leaf is None."""

    type: Any = None
    context: Context = None
    children_specs: tuple[TreeSpec, ...] = ()
    num_leaves: int = 1

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        if len(leaves := list(leaves)) != self.num_leaves:
            raise ValueError(
                f"tree_unflatten: the nesting has {self.num_leaves} leaves, but got {len(leaves)}"
            )
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES.get(self.type, _NAMED_TUPLE).unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[Any]:
        """The parts of `tree` that stand where these leaves do."""
        if self.is_leaf():
            return [tree]
        node = _node_of(tree)
        children, context = node.flatten_fn(tree) if node and node.type is self.type else ([], NotImplemented)
        if (
            isinstance(tree, dict)
            and isinstance(self.context, list)
            and self.type is dict
            and set(tree) == set(self.context)
        ):
            children, context = [tree[key] for key in self.context], self.context
        if context != self.context or len(children) != len(self.children_specs):
            raise ValueError(f"the trees are nested differently: a {self.type.__name__} meets {tree!r}")
        pairs = zip(self.children_specs, children, strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]


def _node_of(tree: PyTree) -> NodeDef | None:
    is_named_tuple = isinstance(tree, tuple) and hasattr(tree, "_make")
    return SUPPORTED_NODES.get(type(tree), _NAMED_TUPLE if is_named_tuple else None)


def tree_flatten(tree: PyTree, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and how they were nested."""
    leaves: list[Any] = []

    def visit(part: PyTree) -> TreeSpec:
        if (node := _node_of(part)) is None or (is_leaf is not None and is_leaf(part)):
            leaves.append(part)
            return TreeSpec()
        (children, context), before = node.flatten_fn(part), len(leaves)
        return TreeSpec(node.type, context, tuple(map(visit, children)), len(leaves) - before)

    return leaves, visit(tree)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """Undoes `tree_flatten`."""
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: _IsLeaf = None) -> TreeSpec:
    """How the leaves are nested."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    """The same nesting, with `func` of each leaf and of what stands in its place in `rests`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    """As `tree_map`, for the leaves that are of the class `kind`, or for which that function is true."""
    is_test = callable(kind) and not isinstance(kind, type)
    return tree_map(
        lambda leaf: func(leaf) if (kind(leaf) if is_test else isinstance(leaf, kind)) else leaf,
        tree,
        is_leaf=is_leaf,
    )

"""What to do with a name that is no feature of the version that serves."""

from collections.abc import Collection, Mapping

from widerank_core.errors import BadRequest, shown, suggestion
from widerank_core.sections import Side
from widerank_core.spec.schema import Spec
from widerank_core.store.state import StoreState

Declared = Mapping[Side, Collection[str]]  # The features of all of a store's versions.


def declared_in(state: StoreState) -> Declared:
    return {"context": frozenset(state.declared_context), "item": frozenset(state.declared_item)}


def check_ignorable(spec: Spec, declared: Declared, side: Side, name: str, where: str) -> None:
    """Only a feature that another version declares on this side may be ignored."""
    if name in declared[side]:
        return
    if name in spec.features or any(name in names for names in declared.values()):
        home = "a candidate's `features`" if side == "context" else "`context`"
        raise BadRequest(where, f"{shown(name)} belongs in {home}", "wrong_side")
    hint = suggestion(name, spec.features)
    raise BadRequest(where, f"{shown(name)} is not a feature of this model.{hint}", "unknown_feature")

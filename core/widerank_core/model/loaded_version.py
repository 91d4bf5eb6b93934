"""A version, checked and loaded."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

from widerank_core.features.vocabulary import Vocabularies, in_memory
from widerank_core.live.definitions import definitions
from widerank_core.live.state import LiveState
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.model.shapley import Shapley
from widerank_core.sections import SIDES
from widerank_core.store.bundle import Bundle


def from_folder(bundle: Bundle) -> Vocabularies:
    return in_memory(bundle.vocabulary_tables())


class LoadedVersion:
    def __init__(
        self, bundle: Bundle, version: int, vocabularies: Callable[[Bundle], Vocabularies] = from_folder
    ) -> None:
        bundle.hold(self)
        bundle.verify()
        self.bundle = bundle
        self.version = version
        self.manifest = bundle.manifest
        self.spec = bundle.manifest.spec
        layout = self.manifest.layout
        self.model = OnnxModel.load(bundle.folder, layout, vocabularies(bundle))
        self.live_state = LiveState.load(bundle.folder)
        self.live_features = definitions(self.spec)
        self.separators = {
            text.encode() for feature in self.spec.features.values() for text in feature.separators
        }
        # Multiplications per candidate, which decide whether threads pay.
        shape = self.spec.model
        hidden = (self.manifest.student or shape.hidden) if shape.has_deep else (0,)
        self.item_cost = len(layout.of_side("item").deep_inputs(shape.embedding_dim)) * hidden[0]
        self.pair_cost = sum(inputs * outputs for inputs, outputs in pairwise(hidden))
        # Only crosses with a list can have many terms.
        lists = {field.feature for field in layout.lists}
        self.list_crosses = {
            side: [c.features for c in layout.crosses if c.side == side and lists & set(c.features)]
            for side in (*SIDES, "pair")
        }
        self.list_crosses["pair"] += [
            s.features for s in layout.of_side("pair").statistics if lists & set(s.features)
        ]

    @cached_property
    def shapley(self) -> Shapley:
        return Shapley(self.manifest, self.model)

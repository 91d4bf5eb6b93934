"""A version, checked and loaded."""

from collections.abc import Callable
from itertools import pairwise

from widerank_core.bundle import Bundle
from widerank_core.network import Network
from widerank_core.spec import SIDES
from widerank_core.vocabulary import ArrayVocabularies, Vocabularies
from widerank_service.scoring.reading import RequestReader


def from_folder(bundle: Bundle) -> Vocabularies:
    return ArrayVocabularies(bundle.vocabulary_tables())


class Model:
    def __init__(
        self, bundle: Bundle, version: int, vocabularies: Callable[[Bundle], Vocabularies] = from_folder
    ) -> None:
        bundle.hold(self)
        bundle.verify()
        self.bundle, self.version = bundle, version
        self.manifest, self.spec = bundle.manifest, bundle.manifest.spec
        layout, shape = self.manifest.layout, self.spec.model
        self.network = Network(bundle.folder, layout, vocabularies(bundle))
        self.reader = RequestReader(self.spec)
        self.separators = {
            f.separator.encode() for f in self.spec.features.values() if f.type == "categories"
        }
        # Multiplications per candidate, which decide whether threads pay.
        hidden = shape.hidden if shape.has_deep else (0,)
        self.item_cost = len(layout.of_side("item").deep_inputs(shape.embedding_dim)) * hidden[0]
        self.pair_cost = sum(inputs * outputs for inputs, outputs in pairwise(hidden))
        # Only crosses with a list can have many terms.
        lists = {field.feature for field in layout.lists}
        self.list_crosses = {
            side: [c.features for c in layout.crosses if c.side == side and lists & set(c.features)]
            for side in (*SIDES, "pair")
        }

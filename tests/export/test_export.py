"""The graphs against plain NumPy, for every shape of model."""

import numpy as np
import onnx
import pytest

from widerank_core.column import Column, take_rows
from widerank_core.errors import WiderankError
from widerank_core.features.crosses import keys_for_crosses
from widerank_core.features.encoder import Encoder
from widerank_core.features.kinds.category import HashedField
from widerank_core.features.kinds.number import BucketField, QuantileField
from widerank_core.features.layout import CrossField, Layout
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.weights import Layer, Weights
from widerank_export.export import Exporter

ROWS = 300


def layout_for(sides):
    fields, crosses = (
        [],
        [CrossField(features=(f"{side} list", f"{side} number"), side=side, size=64) for side in sides],
    )
    for side in sides:
        fields.append(HashedField(feature=f"{side} id", side=side, size=20))
        fields.append(HashedField(feature=f"{side} list", side=side, size=20, is_list=True))
        fields += [
            kind(feature=f"{side} number", side=side, size=5, edges=(-1, 1))
            for kind in (BucketField, QuantileField)
        ]
    if len(sides) == 2:
        crosses.append(CrossField(features=("context list", "item list", "item id"), side="pair", size=64))
        crosses.append(CrossField(features=("context list", "item id"), side="pair", size=50))
        crosses.append(CrossField(features=("context id", "item number"), side="pair", size=64))
    return Layout.arrange(fields, crosses)


def rows_for(sides):
    random = np.random.default_rng(0)
    table = {}
    for side in sides:
        lengths = random.integers(1, 5, ROWS)
        table[f"{side} id"] = Column(random.integers(99, size=ROWS).astype(np.uint64))
        table[f"{side} list"] = Column.of_lists(
            random.integers(99, size=lengths.sum()).astype(np.uint64), lengths
        )
        table[f"{side} number"] = Column(random.normal(size=ROWS))
    return table


def model_for(sides, kind):
    random = np.random.default_rng(0)

    def drawn(*shape):
        return random.normal(0, 0.3, shape).astype(np.float32)

    layout, rows = layout_for(sides), rows_for(sides)
    layers = [
        (drawn(len(layout.deep_inputs(4)), 16), drawn(16)),
        (drawn(16, 8), drawn(8)),
        (drawn(8, 1), drawn(1)),
    ]
    wide = None if kind == "deep" else drawn(layout.wide_rows)
    deep = (
        (None, ()) if kind == "wide" else (drawn(layout.embedding_rows, 4), tuple(map(Layer._make, layers)))
    )
    weights = Weights(np.array([0.5], np.float32), None, wide, *deep)
    encoded, logits = Encoder(layout)(rows, ArrayVocabularies({})), np.full(ROWS, 0.5)
    if kind != "deep":
        logits += wide[encoded.indices].sum(1) + sum(
            np.add.reduceat(wide[c.values], c.starts) for c in encoded.lists + encoded.crosses
        )
    if kind != "wide":
        means = [
            np.add.reduceat(weights.embeddings[c.values], c.starts) / c.lengths[:, None]
            for c in encoded.lists
        ]
        values = np.hstack([weights.embeddings[encoded.indices].reshape(ROWS, -1), *means, encoded.dense])
        for kernel, bias in layers[:-1]:
            values = np.maximum(values @ kernel + bias, 0)
        logits += (values @ layers[-1][0] + layers[-1][1])[:, 0]
    return layout, weights, rows, logits


@pytest.mark.parametrize("kind", ["wide", "deep", "both"])
@pytest.mark.parametrize("sides", [["context"], ["item"], ["context", "item"]], ids="+".join)
def test_the_graphs_compute_the_model(tmp_path, sides, kind):
    layout, weights, rows, logits = model_for(sides, kind)
    exporter = Exporter(tmp_path, layout, {}, weights)
    model = exporter.float32(rows, logits)
    assert model.logits(rows) == pytest.approx(logits, abs=1e-5)

    model = exporter.int8(model, rows, lambda _: 1)
    together = model.logits(rows)
    assert together == pytest.approx(logits, abs=0.05)
    alone = [model.logits(take_rows(rows, np.array([row])))[0] for row in range(ROWS)]
    assert alone == pytest.approx(together, abs=1e-6)


@pytest.mark.parametrize("kind", ["wide", "deep", "both"])
@pytest.mark.parametrize("sides", [["context"], ["item"], ["context", "item"]], ids="+".join)
def test_the_request_graph_gives_the_logits_of_the_other_two(tmp_path, sides, kind):
    layout, weights, rows, logits = model_for(sides, kind)
    model = Exporter(tmp_path, layout, {}, weights).float32(rows, logits)
    assert model.graphs.request
    for count in (1, 37):
        # Each item comes twice, and must tie with itself.
        items = np.tile(np.arange(count), 2)
        pairs = {
            name: column.take(items if "item" in name else items * 0 + 5) for name, column in rows.items()
        }
        context = take_rows(rows, np.array([5]))
        outputs = model.halves(pairs)[0]
        found = model.for_context(
            model.encoders["context"](context, model.vocabularies),
            keys_for_crosses(model.paired["context"], context),
            {"item_half": outputs["item_half"], "item_wide": outputs["item_wide"].sum(axis=1, keepdims=True)},
            keys_for_crosses(model.paired["item"], pairs),
            {},
            with_parts=False,
        )[model.graphs.outcomes["score"]]
        assert found == pytest.approx(model.logits(pairs), abs=1e-5)
        assert found[:count].tolist() == found[count:].tolist()


def test_int8_weights_cannot_saturate_without_vnni(shared_store):
    graphs = [onnx.load(path) for path in (shared_store / "2").glob("*.onnx")]
    kernels = [
        onnx.numpy_helper.to_array(tensor)
        for graph in graphs
        for tensor in graph.graph.initializer
        if tensor.data_type == tensor.INT8 and tensor.name != "embeddings"
    ]
    assert 2 * 255 * max(np.abs(kernel.astype(int)).max() for kernel in kernels) < 2**15


def test_an_export_that_is_off_is_refused(tmp_path):
    layout, weights, rows, logits = model_for(["item"], "both")
    exporter = Exporter(tmp_path, layout, {}, weights)
    with pytest.raises(WiderankError, match="differ from TensorFlow"):
        exporter.float32(rows, logits + 1e-3)
    model = exporter.float32(rows, logits)
    with pytest.raises(WiderankError, match=r"past the limit of 0\.2%"):
        exporter.int8(model, rows, lambda other: 1 if other is model else 1.003)
    weights.wide[3] = np.nan
    with pytest.raises(WiderankError, match="NaN"):
        exporter.float32(rows, logits)

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.errors import WiderankError
from widerank_core.spec.loading import in_yaml, load_spec

BASE = "label: click\ncontext:\n  age: number\nitem:\n  ad: category\n"


def load(tmp_path, text, *overrides):
    (tmp_path / "spec.yaml").write_text(text)
    return load_spec(tmp_path / "spec.yaml", overrides)


def test_values_stay_as_typed(tmp_path):
    text = "label: {column: y, positive: [on], negative: [off]}\n"
    text += "item: {NO: {type: category, values: [NO, 007, 1.10]}}"
    spec = load(tmp_path, text)
    assert spec.item["NO"].values == ("NO", "007", "1.10")
    assert spec.label.positive == ("on",)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("modle: {}", 'line 6, modle: unknown key. Did you mean "model"'),
        ("model: {kind: wid}", 'line 6, model.kind: .* Did you mean "wide"'),
        ("crosses:\n  - [agee, ad]", 'line 7, crosses.0: "agee" is not a feature. Did you mean "age"'),
        ("crosses: [[age]]", "two or more"),
        ("item_id: age", "not an item feature"),
        ("  age: number", "one side"),
        ("  click: category", "label cannot be a feature"),
        ("  x: {type: number, boundaries: [2, 1]}", "must rise"),
        ("  x: {type: number, hash_buckets: 5}", "does not apply"),
        ("label: other", "appears twice"),
        ("time: [", "line 6: not valid YAML"),
    ],
)
def test_a_mistake_names_its_line_and_remedy(tmp_path, addition, message):
    with pytest.raises(WiderankError, match=message):
        load(tmp_path, BASE + addition)


def test_null_unsets_a_key_but_is_a_value_in_a_list(tmp_path):
    spec = load(tmp_path, BASE + "  x: {type: category, values: [null]}\ntime: t\ngroup: ~", "time=null")
    assert (spec.time, spec.group, spec.item["x"].values) == (None, None, ("null",))


def test_overrides(tmp_path):
    spec = load(tmp_path, BASE, "model.kind=wide", "model.hidden=[4, 2]", "data.train=logs/*.csv")
    assert (spec.model.kind, spec.model.hidden) == ("wide", (4, 2))
    assert spec.data.train == (str(tmp_path / "logs/*.csv"),)
    with pytest.raises(WiderankError, match=r"--set training\.seed=x"):
        load(tmp_path, BASE, "training.seed=x")


@pytest.mark.parametrize("delimiter", [",", "|", ";", "\t", "#"])
def test_an_override_s_text_needs_no_quotes(tmp_path, delimiter):
    assert load(tmp_path, BASE, f"data.delimiter={delimiter}").data.delimiter == delimiter


@given(st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs"]), max_size=12))
def test_any_name_can_be_written_into_a_spec(name):
    assert yaml.load(in_yaml({name: [name]}), yaml.BaseLoader) == {name: [name]}


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[3].glob("examples/*.yaml")), ids=lambda path: path.stem
)
def test_the_examples_are_sound(path):
    assert load_spec(path).features

import re

from tests.support import SHOP, shop_spec, train
from widerank_training.model.runtime import tf


def test_products_keep_float32_and_the_device_is_named(tmp_path, capsys):
    train(tmp_path / "m", shop_spec(model={"kind": "wide"}), SHOP.log(500))
    assert re.search("^Training on the [CG]PU", capsys.readouterr().err, re.MULTILINE)
    assert not tf.config.experimental.tensor_float_32_execution_enabled()

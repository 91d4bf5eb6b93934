import numpy as np
import pytest

from widerank_core.column import Column
from widerank_core.features.kinds.category import Category, category_keys
from widerank_core.io.rows import LABEL, weights_of
from widerank_training.dataset.rows.users import Users, with_capped_users


def with_one_more(name, rows, rate):
    """150 users with 40 rows each, and that one."""
    random = np.random.default_rng(0)
    names = [f"u{number}" for number in random.integers(150, size=6000)] + [name] * rows
    labels = np.append(random.random(6000) < 0.2, np.arange(rows) < rate * rows).astype(np.float32)
    return names, category_keys(names), labels


@pytest.mark.parametrize(
    ("name", "rows", "rate", "verdict"),
    [
        ("undefined", 3000, 0.2, "no user"),
        ("(not set)", 30, 0.2, "no user"),
        ("0", 600, 0.2, "no user"),
        ("a99f214a", 3000, 0.2, "no user"),
        ("0", 50, 0.2, None),
        ("keen", 500, 0.6, None),
        ("keen", 60, 1.0, None),
        ("bot", 500, 1.0, "robot"),
        ("bot", 2000, 0.97, "robot"),
        ("crawler", 500, 0.0, "robot"),
    ],
)
def test_guests_and_robots_are_told_from_people(name, rows, rate, verdict):
    names, keys, labels = with_one_more(name, rows, rate)
    users = Users.of(keys, labels)
    assert list(users.stand_ins(Category().spellings(names))) == [name] * (verdict == "no user")
    assert list(users.robots()) == [keys[-1]] * (verdict == "robot")


def test_no_user_is_over_a_fifth_of_the_held_out_clicks():
    _, keys, labels = with_one_more("keen", 2000, 0.6)
    rows, capped = with_capped_users({"user": Column(keys), LABEL: Column(labels)}, "user")
    clicks = weights_of(rows) * labels
    assert capped == [keys[-1]]
    assert clicks[6000:].sum() / clicks.sum() == pytest.approx(0.2)
    assert (weights_of(rows)[:6000] == 1).all()

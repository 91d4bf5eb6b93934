import numpy as np
import pytest

from widerank_core.column import Column
from widerank_core.features.kinds.category import category_keys
from widerank_core.io.rows import LABEL, REQUEST, TIME
from widerank_training.dataset.checks.hindsight import find_hindsight


def log(seed, ids, rows):
    """Long-tailed ids, each with a click rate of its own."""
    random = np.random.default_rng(seed)
    rates = random.beta(2, 7, ids)
    popularity = 1 / (np.arange(ids) + ids / 10)
    owners = random.choice(ids, rows, p=popularity / popularity.sum())
    return rates, owners, (random.random(rows) < rates[owners]).astype(np.float32), random


def found(owners, labels, features, **more):
    table = {name: Column(np.asarray(values, np.float64)) for name, values in features.items()}
    table |= {"id": Column(category_keys(owners.tolist())), LABEL: Column(labels)}
    table |= {name: Column(values) for name, values in more.items()}
    return set(find_hindsight({"id": list(features)}, [table], len(labels)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("ids", "rows"), [(1500, 6000), (150, 6000), (3000, 100_000)])
def test_totals_of_the_log_are_found_and_honest_ones_are_not(seed, ids, rows):
    rates, owners, labels, random = log(seed, ids, rows)
    shown, clicks = np.bincount(owners, minlength=ids), np.bincount(owners, labels, ids)
    earlier = random.binomial(shown, rates)
    leaks = {
        "total": clicks,
        "scaled": -0.37 * clicks + 5,
        "logged": np.log1p(clicks).round(1),
        "rate": (clicks / np.maximum(shown, 1)).round(2),
    }
    honest = {
        "true rate": rates,
        "earlier total": earlier,
        "earlier rate": earlier / np.maximum(shown, 1),
        "impressions": shown,
        "constant": np.ones(ids),
    }
    features = {name: values[owners] for name, values in (leaks | honest).items()}
    assert found(owners, labels, features) == set(leaks)


def test_a_running_total_is_honest_only_without_its_own_row():
    _, owners, labels, random = log(0, 300, 5000)
    totals, running = np.zeros(300), np.empty(5000)
    for row, (owner, label) in enumerate(zip(owners, labels, strict=True)):
        totals[owner] += label
        running[row] = totals[owner]
    order = random.permutation(5000)
    features = {"with": running[order], "without": (running - labels)[order]}
    assert found(owners[order], labels[order], features, **{TIME: order.astype(float)}) == {"with"}


def test_one_click_in_each_request_is_no_leak():
    random = np.random.default_rng(0)
    requests = np.arange(5000).repeat(4)
    labels = (np.tile(np.arange(4), 5000) == random.integers(4, size=5000)[requests]).astype(np.float32)
    users = requests // 5
    features = {"age": random.integers(18, 80, 1000)[users]}
    assert not found(users, labels, features, **{REQUEST: category_keys(requests.tolist())})
    assert not found(users, labels, features)

"""A simulated shop, whose true click probabilities are known. The demo, tests and benchmarks use it.

Shoppers have general tastes, which a deep model can generalise, and there are planted exceptions, which only
a cross can memorise: an accessory for something that the shopper owns, and a brand that is big in a country.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.io.output import csv_writer
from widerank_core.logits import log_odds, sigmoid

SPEC = """\
# A simulated shop. In its log, true_probability is the click probability that the simulator used.
name: shop
data: {train: clicks.csv}
label: clicked
time: timestamp
group: user_id
item_id: item_id
context:
  user_id: category
  country: category
  device: category
  age: number
  history: categories
item:
  item_id: category
  category: category
  brand: category
  price: number
  tags: categories
crosses:
  - [history, item_id]
  - [country, brand]
"""

LIVE_SPEC = """\
# The same shop with live features. Its log needs only the time, the user, the item and the click.
name: shop
data: {train: clicks.csv, users: users.csv, items: items.csv}
label: clicked
time: timestamp
group: user_id
user_id: user_id
item_id: item_id
context:
  user_id: category
  country: category
  device: category
  age: number
  history: categories
  recent: {type: history, last: 10}
  activity: {type: counter, by: user_id}
item:
  item_id: category
  category: category
  brand: category
  price: number
  tags: categories
  popularity: {type: counter, by: item_id, half_life: 7d}
  taste: {type: counter, by: [user_id, category]}
crosses:
  - [history, item_id]
  - [country, brand]
"""

_COUNTRIES = np.array(["US", "DE", "GB", "FR", "JP", "BR", "IN", "NO"])
_DEVICES = np.array(["phone", "laptop", "tablet"])
_CATEGORIES = np.array(["books", "cameras", "garden", "kitchen", "music", "outdoor", "shoes", "toys"])
_TAGS = np.array(["new", "sale", "eco", "gift", "premium", "compact", "classic", "bundle"])
_BRANDS, _TASTES, _OWNED_WITH_ACCESSORY = 20, 4, 40
_FIRST_DAY = datetime(2025, 3, 3, tzinfo=UTC).timestamp()
_DRIFT_PER_DAY = 0.06  # Radians by which tastes turn.
_NEW_ITEMS_PER_DAY = 0.02


class Shop:
    def __init__(
        self, seed: int = 0, users: int = 2000, items: int = 300, history: int = 5, click_rate: float = 0.15
    ) -> None:
        random = np.random.default_rng(seed)
        self.seed, self.users, self._first_items = seed, users, items
        items *= 2  # The second half goes on sale day by day.
        self.user_ids = np.array([f"u{number}" for number in range(users)])
        self.item_ids = np.array([f"i{number}" for number in range(items)])
        self._activity = 1 / (np.arange(users) + users / 20)
        self._popularity = 1 / (np.arange(items) % self._first_items + 15.0)

        self._category, self._brand = random.integers(8, size=items), random.integers(_BRANDS, size=items)
        self._price = np.round(np.exp(random.normal(3.3, 0.8, items)), 2)
        self._tags = random.random((items, len(_TAGS))) < 0.25
        self._style = random.normal(size=(8, _TASTES))[self._category] + random.normal(
            0, 0.3, (items, _TASTES)
        )
        self._appeal = random.normal(0, 0.4, items) + self._tags @ random.normal(0, 0.2, len(_TAGS))

        self._country = random.choice(8, users, p=np.arange(8, 0, -1) / 36)
        self._device, self._age = random.choice(3, users, p=[0.6, 0.3, 0.1]), random.integers(18, 76, users)
        self._taste = 0.6 * random.normal(size=(8, _TASTES))[self._country] + random.normal(
            0, 0.6, (users, _TASTES)
        )
        self._taste[:, 0] += (self._age - 46) / 20
        self._keenness = random.normal(0, 0.3, users) - 0.2 * self._device
        self._history = np.array([self._owned(user, history, random) for user in range(users)])

        self.accessory = np.full(items, -1)
        owned = min(_OWNED_WITH_ACCESSORY, self._first_items)
        self.accessory[:owned] = random.permutation(owned)
        self._local_brand = random.normal(0, 1.2, (8, _BRANDS)) * (random.random((8, _BRANDS)) < 0.15)
        self._level, pairs = 0.0, self._shown(20_000, 0, random)
        for _ in range(10):
            self._level += log_odds(click_rate) - log_odds(float(self.probabilities(*pairs).mean()))

    def _owned(self, user: int, count: int, random: np.random.Generator) -> Array:
        liking = (self._popularity * np.exp(0.4 * self._style @ self._taste[user]))[: self._first_items]
        return random.choice(self._first_items, count, replace=False, p=liking / liking.sum())

    def items_on(self, day: int) -> int:
        return min(len(self.item_ids), round(self._first_items * (1 + _NEW_ITEMS_PER_DAY * day)))

    def probabilities(self, users: Array, items: Array, day: int = 0) -> Array:
        """Of a click, for an item that is shown first."""
        taste, turn = self._taste[users], _DRIFT_PER_DAY * day
        taste = np.cos(turn) * taste + np.sin(turn) * np.roll(taste, 1, axis=1)
        logits = (
            self._level
            + self._keenness[users]
            + self._appeal[items]
            + 0.45 * (taste * self._style[items]).sum(1)
        )
        logits -= (np.log(self._price[items]) - 3.3) * (76 - self._age[users]) / 80
        logits += self._local_brand[self._country[users], self._brand[items]]
        logits += 2.5 * (self.accessory[self._history[users]] == items[:, None]).any(axis=1)
        return sigmoid(logits)

    def visitors(self, count: int, random: np.random.Generator) -> Array:
        return random.choice(self.users, count, p=self._activity / self._activity.sum())

    def retrieved(self, count: int, day: int, random: np.random.Generator, replace: bool = True) -> Array:
        popularity = self._popularity[: self.items_on(day)]
        return random.choice(len(popularity), count, replace=replace, p=popularity / popularity.sum())

    def _shown(self, rows: int, day: int, random: np.random.Generator) -> tuple[Array, Array]:
        return self.visitors(rows, random), self.retrieved(rows, day, random)

    def contexts(self, users: Array) -> dict[str, Any]:
        return {
            "user_id": self.user_ids[users],
            "country": _COUNTRIES[self._country[users]],
            "device": _DEVICES[self._device[users]],
            "age": self._age[users],
            "history": np.array(["|".join(owned) for owned in self.item_ids[self._history]])[users],
        }

    def item_features(self, items: Array) -> dict[str, Any]:
        return {
            "item_id": self.item_ids[items],
            "category": _CATEGORIES[self._category[items]],
            "brand": np.char.add("brand-", self._brand[items].astype(str)),
            "price": self._price[items],
            "tags": np.array(["|".join(_TAGS[has]) for has in self._tags])[items],
        }

    def catalog(self, day: int = 0) -> pa.Table:
        return pa.table(self.item_features(np.arange(self.items_on(day))))

    def profiles(self) -> pa.Table:
        return pa.table(self.contexts(np.arange(self.users)))

    def log(self, rows: int, day: int = 0, sample: int = 0) -> pa.Table:
        """One day's impressions, in the order of time. Each `sample` is an independent draw."""
        random = np.random.default_rng([self.seed, day, sample])
        users, items = self._shown(rows, day, random)
        times = _FIRST_DAY + 86_400 * (day + np.sort(random.random(rows)))
        truth = self.probabilities(users, items, day)
        outcome = {
            "clicked": (random.random(rows) < truth).astype(np.int8),
            "true_probability": truth.round(6),
        }
        return pa.table(
            {"timestamp": times.astype(np.int64)} | self.contexts(users) | self.item_features(items) | outcome
        )


def save_csv(path: Path, table: pa.Table) -> None:
    with csv_writer(path, table.schema) as write:
        for batch in table.to_batches(65_536):
            write(batch.columns)


def write_shop(folder: Path, rows: int, seed: int) -> Path:
    """A log, its tables, and a spec without and one with live features. Returns the first spec's path."""
    shop, spec = Shop(seed), folder / "shop.yaml"
    is_ours = spec.exists() and spec.read_bytes().startswith(SPEC.encode().partition(b"\n")[0])
    for name in ("clicks.csv", "items.csv", "users.csv", "shop.yaml", "live.yaml"):
        if (folder / name).exists() and not is_ours:
            raise WiderankError(f"{folder / name} exists, and is not the simulator's; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not is_ours:
        spec.write_text(SPEC)
    if not (folder / "live.yaml").exists():
        (folder / "live.yaml").write_text(LIVE_SPEC)
    save_csv(folder / "users.csv", shop.profiles())
    save_csv(folder / "clicks.csv", shop.log(rows))
    save_csv(folder / "items.csv", shop.catalog())
    return spec

"""The peers, each tuned or stopped on the last tenth of the training file."""

from itertools import product

import catboost
import lightgbm
import numpy as np
import pandas
import scipy.sparse
import vowpalwabbit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from widerank_core.column import Column, concat_rows
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.logs import open_logs
from widerank_core.io.rows import LABEL
from widerank_core.spec.loading import spec_from_mapping

_MOST_LIST_COLUMNS = 2000


class Rows:
    """The training file and then the test file, with each value as a small integer."""

    def __init__(self, data_set):
        spec = spec_from_mapping(data_set.spec)
        sources = labelled_sources(spec)
        files = open_logs([data_set.train, data_set.test], spec, sources)
        parts = [
            concat_rows([batch.table for batch in read_labelled([file], spec.label, sources)])
            for file in files
        ]
        table, known = concat_rows(parts), len(parts[0][LABEL])
        self.fit, self.tune, self.test = (
            slice(0, known * 9 // 10),
            slice(known * 9 // 10, known),
            slice(known, None),
        )
        self.labels, self.codes, self.numbers = table[LABEL].values, {}, {}
        for name, feature in spec.features.items():
            values = table[name].values
            if feature.type == "number":
                self.numbers[name] = values
                values = np.append(
                    np.nanquantile(values[self.fit], np.arange(1, 32) / 32), np.inf
                ).searchsorted(values, "right")
            elif feature.type == "time":
                values = values // 3600 % 24
            self.codes[name] = Column(np.unique(values, return_inverse=True)[1], table[name].offsets)

    def one_hot(self, names):
        blocks = [
            scipy.sparse.csr_matrix((np.ones(len(c.values)), (c.owners, c.values)))
            for c in map(self.codes.get, names)
        ]
        return scipy.sparse.hstack(blocks, "csr")

    def best_on_test(self, predictions):
        """`predictions` holds each candidate's scores for the tuning rows and then the test rows."""
        tuned = self.tune.stop - self.tune.start
        scores = min(predictions, key=lambda scores: log_loss(self.labels[self.tune], scores[:tuned]))[tuned:]
        return roc_auc_score(self.labels[self.test], scores), log_loss(self.labels[self.test], scores)


def logistic_regression(rows):
    inputs = rows.one_hot(rows.codes)
    models = (
        LogisticRegression(C=c, max_iter=300).fit(inputs[rows.fit], rows.labels[rows.fit])
        for c in (0.01, 0.03, 0.1, 0.3, 1)
    )
    return rows.best_on_test(model.predict_proba(inputs[rows.tune.start :])[:, 1] for model in models)


def light_gbm(rows):
    categories = [
        name for name, column in rows.codes.items() if column.offsets is None and name not in rows.numbers
    ]
    lists = [name for name, column in rows.codes.items() if column.offsets is not None]
    dense = np.column_stack(
        [*(rows.codes[name].values for name in categories), *rows.numbers.values()]
    ).astype(float)
    inputs = scipy.sparse.hstack(
        [scipy.sparse.csr_matrix(dense), *([rows.one_hot(lists)] if lists else [])], "csr"
    )

    def predictions(leaves, smoothing):
        fit = lightgbm.Dataset(
            inputs[rows.fit], rows.labels[rows.fit], categorical_feature=list(range(len(categories)))
        )
        settings = {
            "objective": "binary",
            "learning_rate": 0.05,
            "num_leaves": leaves,
            "cat_smooth": smoothing,
            "verbose": -1,
        }
        tune = fit.create_valid(inputs[rows.tune], rows.labels[rows.tune])
        model = lightgbm.train(
            settings, fit, 1000, [tune], callbacks=[lightgbm.early_stopping(30, verbose=False)]
        )
        return model.predict(inputs[rows.tune.start :])

    return rows.best_on_test(predictions(*settings) for settings in ((15, 10), (15, 100), (63, 100)))


def cat_boost(rows):
    """With its categories declared, so that it builds its own counts.

    A list is one-hot, up to its common values.
    """
    singles = {n: c.values for n, c in rows.codes.items() if c.offsets is None and n not in rows.numbers}
    table = pandas.DataFrame(singles | rows.numbers)
    if lists := [name for name, column in rows.codes.items() if column.offsets is not None]:
        hot = rows.one_hot(lists)
        common = np.argsort(-np.asarray(hot[rows.fit].sum(axis=0)).ravel())[:_MOST_LIST_COLUMNS]
        table = table.join(pandas.DataFrame(hot[:, common].astype(np.int8).toarray()).add_prefix("#"))
    fit, tune = (
        catboost.Pool(table[part], rows.labels[part], list(singles)) for part in (rows.fit, rows.tune)
    )
    model = catboost.CatBoostClassifier(1500, 0.1, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(fit, eval_set=tune, early_stopping_rounds=50)
    return rows.best_on_test([model.predict_proba(table[rows.tune.start :])[:, 1]])


def vowpal_wabbit(rows):
    def texts(number, column):
        values, starts = column.values.astype(str).tolist(), [*column.starts.tolist(), len(column.values)]
        return [
            f"|{chr(65 + number + 6 * (number > 25))} {' '.join(values[starts[n] : starts[n + 1]])}"
            for n in range(len(column))
        ]

    lines = list(
        map(
            " ".join,
            zip(*(texts(number, column) for number, column in enumerate(rows.codes.values())), strict=True),
        )
    )
    labelled = [
        f"{2 * int(label) - 1} {line}" for label, line in zip(rows.labels[rows.fit], lines, strict=False)
    ]

    def predictions(pairs, rate):
        model = vowpalwabbit.Workspace(
            f"--quiet --ftrl --ftrl_alpha {rate} --ftrl_beta 1 --l1 1 --l2 1 -b 24 --loss_function logistic "
            f"--link logistic {pairs}"
        )
        for line in labelled:
            model.learn(line)
        return np.array([model.predict(line) for line in lines[rows.tune.start :]])

    return rows.best_on_test(
        predictions(*settings)
        for settings in [*product(["-q ::"], (0.01, 0.05)), *product([""], (0.05, 0.3))]
    )

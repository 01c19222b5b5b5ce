"""Pipelines on tables with text, missing values and skewed numbers, against scikit-learn itself."""

import csv
import pickle
import re

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.cli import main

pytest.importorskip("sklearn")
pytest.importorskip("pandas")

import pandas as pd
from sklearn import feature_selection as selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # unknown categories, and short training

NAN = np.nan


def table(rows, seed):
    random = np.random.default_rng(seed)

    def drawn(*values):
        odds = 0.6 ** np.arange(len(values))
        return pd.Series(random.choice(np.array(values, object), rows, p=odds / odds.sum()), dtype=object)

    return pd.DataFrame(
        {
            "id": [f"row {at}" for at in range(rows)],
            "age": drawn(41, 18.5, NAN, 70, 33).astype(float),
            "city": drawn("Oslo", "Tromsø", NAN, " Rome", None, "?", "Bern"),
            "plan": drawn("free", "paid"),
            "zip": drawn(16777216, 16777217, 5, -3).astype(int),
            "income": random.lognormal(0, 1, rows),
            "debt": random.normal(0, 2, rows).round(),
        }
    )


TRAIN, NEW = table(90, 0), table(40, 1)
STRANGE = NEW.assign(city=[*NEW.city[:-2], "Lima", ""], zip=[7, *NEW.zip[1:]]).astype({"city": object})
THREE = np.array(["low", "mid", "high"])[(TRAIN.debt > 0) * 1 + (TRAIN.income > 1)]
TEXT, NUMBERS = ["city", "plan", "zip", "age"], ["income", "debt"]


def on(columns, *steps, model=None):
    return make_pipeline(
        make_column_transformer((make_pipeline(*steps), columns)), model or Ridge(solver="lsqr")
    )


def fitted(estimator, train=TRAIN, y=THREE):
    return estimator.fit(train, y if hasattr(estimator, "predict_proba") else TRAIN.income)


def service(model=None):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
        ("passthrough", ["debt"]),
        (make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")), ["city"]),
        (OneHotEncoder(), ["plan", "zip"]),
    )
    return make_pipeline(columns, model or LogisticRegression())


@pytest.fixture(scope="module")
def served():
    model = fitted(service())
    return model, fg.from_sklearn(model)


def assert_same(found, model, x, row=slice(None), tolerance=1e-10):
    if hasattr(model, "predict_proba"):
        assert found[0].tolist() == np.asarray(model.predict(x)[row]).tolist()
        np.testing.assert_allclose(found[1], model.predict_proba(x)[row], atol=tolerance)
    else:
        np.testing.assert_allclose(found, model.predict(x)[row], rtol=tolerance, atol=tolerance)


def lenient_ordinal(**options):
    return OrdinalEncoder(handle_unknown="use_encoded_value", **{"unknown_value": -1, **options})


ENCODERS = [
    [OneHotEncoder(handle_unknown="ignore", drop="first")],
    [OneHotEncoder(handle_unknown="ignore", min_frequency=9, drop="if_binary", sparse_output=False)],
    [OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3, drop="first")],
    [OneHotEncoder(handle_unknown="warn", max_categories=1)],
    [
        OneHotEncoder(handle_unknown="ignore"),
        QuantileTransformer(n_quantiles=9, output_distribution="normal"),
    ],
    [lenient_ordinal(encoded_missing_value=-2, min_frequency=9)],
    [lenient_ordinal(unknown_value=NAN), SimpleImputer(add_indicator=True)],
    [lenient_ordinal(encoded_missing_value=9), OneHotEncoder(handle_unknown="ignore")],
]
IMPUTERS = [
    SimpleImputer(strategy="constant", fill_value="Bern", add_indicator=True),
    SimpleImputer(strategy="constant", fill_value="none"),
    SimpleImputer(missing_values=pd.NA, strategy="most_frequent"),
]


@pytest.mark.parametrize(
    "estimator",
    [
        *(on(TEXT, *steps) for steps in ENCODERS),
        *(on(TEXT[:2], imputer, OneHotEncoder(handle_unknown="ignore")) for imputer in IMPUTERS),
        on(
            ["city"],
            SimpleImputer(strategy="most_frequent").set_output(transform="pandas"),
            lenient_ordinal(encoded_missing_value=-2),
        ),
        on(NUMBERS, QuantileTransformer(n_quantiles=30)),
        on(NUMBERS, MinMaxScaler(), QuantileTransformer(n_quantiles=90, output_distribution="normal")),
        on(NUMBERS, PowerTransformer()),
        on(["income"], PowerTransformer("box-cox", standardize=False)),
        on([*NUMBERS, "age"], selection.VarianceThreshold(3), SimpleImputer()),
        on(NUMBERS, selection.SelectKBest(selection.f_regression, k=1)),
        on(NUMBERS, "passthrough", model=selection.RFE(LogisticRegression(), n_features_to_select=1)),
    ],
    ids=lambda estimator: re.sub(r"\s", "", str(estimator[0].transformers[0][1][-1]))[:50],
)
def test_steps_give_the_same_answers(estimator):
    model = fitted(estimator)
    graph = fg.from_sklearn(model)
    assert_same(graph(STRANGE), model, STRANGE)


def test_all_kinds_of_step_compile():
    columns = make_column_transformer(
        (lenient_ordinal(encoded_missing_value=-2, min_frequency=9), TEXT),
        (QuantileTransformer(n_quantiles=40, output_distribution="normal"), NUMBERS),
        (PowerTransformer(), NUMBERS),
    )
    calibrated = CalibratedClassifierCV(RidgeClassifier(), method="isotonic", ensemble=False, cv=2)
    model = fitted(make_pipeline(columns, calibrated))
    assert_same(fg.from_sklearn(model).compile()(STRANGE), model, STRANGE)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("y", [THREE, THREE == "mid"], ids=["three", "two"])
def test_calibrated_classifiers(method, y):
    network = MLPClassifier((4,), max_iter=5, random_state=0).fit(TRAIN[NUMBERS], y)
    linear = (make_pipeline(StandardScaler(), each) for each in (RidgeClassifier(), LogisticRegression()))
    for inner in (FrozenEstimator(network), *linear):
        model = CalibratedClassifierCV(inner, method=method, cv=2).fit(TRAIN[NUMBERS], y)
        assert_same(fg.from_sklearn(model)(NEW), model, NEW[NUMBERS])


def test_folds_know_different_categories():
    model = fitted(
        CalibratedClassifierCV(
            on(["id"], OneHotEncoder(handle_unknown="ignore"), model=RidgeClassifier()), cv=2
        )
    )
    assert_same(fg.from_sklearn(model)(TRAIN), model, TRAIN)


def test_every_form_of_a_table(served, engine):
    model, graph = served
    predict, frame = engine(graph), STRANGE.assign(zip=NEW.zip)
    records = frame.to_dict("records")
    for feed in (
        frame.iloc[:, ::-1],
        frame.to_numpy(),
        frame.to_numpy().tolist(),
        frame.to_dict("list"),
        records,
    ):
        assert_same(predict(feed), model, frame)
    for feed in (records[-2], frame.iloc[-2], {"X": records[-2]}):
        assert_same(predict(feed), model, frame, -2)
    typed = frame.assign(city=frame.city.fillna(NAN))
    assert_same(predict(typed.convert_dtypes().astype({"plan": "category"})), model, typed)


def test_a_request_can_be_explained_and_differentiated(served):
    model, graph = served
    rows = pd.concat([NEW[:1]] * 2).assign(debt=[1 - 1e-5, 1 + 1e-5])
    run = graph.with_outputs(graph.outputs[1][:, 0]).forward(rows.assign(debt=1).iloc[0].to_dict())
    assert "check_columns" in run.explain()
    slope = np.diff(model.predict_proba(rows)[:, 0]) / 2e-5
    np.testing.assert_allclose(run.backward()["X"][[2, 6]], [0, *slope], atol=1e-8)


def test_a_request_stays_in_native_code(served, monkeypatch):
    model, graph = served
    predict, frame = graph.compile(), STRANGE.assign(zip=NEW.zip)
    monkeypatch.setattr(type(predict.__self__), "call_in_python", None)
    labels, probabilities = zip(*map(predict, frame.to_dict("records")))
    assert_same((np.array(labels), probabilities), model, frame)
    request = frame.to_dict("records")[0]
    assert predict(X={**request, "age": None})[1].tolist() == predict({**request, "age": NAN})[1].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"debt": NAN}, "column 'debt' is NaN or infinite where it reaches LogisticRegression"),
        ({"debt": None}, "column 'debt' is NaN"),
        ({"age": np.inf}, "column 'age' is NaN or infinite"),
        ({"plan": "gold"}, r"column 'plan' .* unknown category 'gold'; it takes \['free', 'paid'\]"),
        ({"plan": 0}, "column 'plan' .* unknown category 0"),
        ({"plan": NAN}, "column 'plan' has an unknown category or NaN"),
        ({"zip": 6}, "column 'zip' has an unknown category"),
        ({"age": "41"}, "column 'age' .* got text"),
        ({"age": [1, 2]}, "differ in shape"),
    ],
)
def test_a_refused_value_names_its_column(served, engine, change, message):
    with pytest.raises(fg.FeedError, match=message):
        engine(served[1])(NEW.to_dict("records")[0] | change)


@pytest.mark.parametrize(
    ("step", "value"),
    [
        (PCA(), NAN),
        (selection.SelectKBest(selection.f_regression, k=1), NAN),
        (SimpleImputer(missing_values=-1), NAN),
        (MinMaxScaler(clip=True), np.inf),
        (PowerTransformer("box-cox"), 0),
    ],
)
def test_what_a_step_refuses_is_refused_in_any_row(step, value, engine):
    x = np.exp(TRAIN[NUMBERS].to_numpy())
    model = fitted(make_pipeline(step, Ridge()), x)
    x[77, 1] = value
    with pytest.raises(ValueError, match=r"NaN|infinity|positive"):
        model.predict(x)
    with pytest.raises(fg.FeedError, match="column 1 is"):
        engine(fg.from_sklearn(model))(x)


@pytest.mark.parametrize("sentinel", ["?", None])
def test_text_that_stands_for_a_missing_value_in_an_array_without_names(sentinel):
    x = TRAIN[["id", "city"]].to_numpy(copy=True)
    x[pd.isna(x)] = sentinel
    model = fitted(
        on(
            [1], SimpleImputer(missing_values=sentinel, strategy="constant", fill_value="x"), OrdinalEncoder()
        ),
        x,
    )
    assert_same(fg.from_sklearn(model)(x), model, x)


@pytest.mark.parametrize(("trained", "fed"), [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_a_sentinel_is_found_in_either_precision(trained, fed):
    x = TRAIN[["age", "debt"]].fillna(-999.9).to_numpy()
    model = make_pipeline(SimpleImputer(missing_values=-999.9), LogisticRegression(solver="liblinear"))
    model.fit(x.astype(trained), THREE == "mid")
    assert_same(fg.from_sklearn(model)(x.astype(fed)), model, x.astype(fed), tolerance=1e-5)


def test_categories_that_float32_would_merge():
    model = fitted(
        on(["zip"], OneHotEncoder(dtype="float32", sparse_output=False), model=LogisticRegression())
    )
    assert model[-1].coef_.dtype == "float32"
    assert_same(fg.from_sklearn(model)(NEW), model, NEW, tolerance=1e-6)
    huge = fitted(on(["zip"], OneHotEncoder()), TRAIN.assign(zip=TRAIN.zip + 2**60))
    with pytest.raises(fg.ModelError, match=r"column 'zip' .* convert the column to str"):
        fg.from_sklearn(huge)


@pytest.mark.parametrize("form", ["pickle", "safetensors", "onnx"])
def test_categories_and_checks_are_kept(served, form, tmp_path, need):
    model, graph = served
    need("onnx")
    again = (
        pickle.loads(pickle.dumps(graph)) if form == "pickle" else fg.load(graph.save(tmp_path / f"m.{form}"))
    )
    assert_same(again(NEW), model, NEW)
    with pytest.raises(fg.FeedError, match="column 'debt' is NaN"):
        again(NEW.assign(debt=NAN))


def test_only_categories_need_format_version_2(served, tmp_path):
    plain = fg.from_sklearn(fitted(on(NUMBERS, StandardScaler())))
    for graph, version in ((plain, b"1"), (served[1], b"2")):
        assert re.findall(rb'version\\":(\d)', graph.save(tmp_path / "m.safetensors").read_bytes()) == [
            version
        ]


def test_the_command_line_reads_text(served, tmp_path, capsys):
    model, graph = served
    frame = STRANGE.assign(zip=NEW.zip, city=STRANGE.city.fillna(NAN).replace("", NAN))
    file, x, y = (str(tmp_path / name) for name in ("m.safetensors", "x.csv", "y.csv"))
    graph.save(file)
    frame.to_csv(x, index=False)
    assert not main(["run", file, x, "-o", y])
    with open(y) as lines:
        rows = np.array(list(csv.reader(lines))[1:])
    assert_same((rows[:, 0], rows[:, 1:].astype(float)), model, frame)
    frame.assign(plan="gold").to_csv(x, index=False)
    assert main(["run", file, x])
    assert "line 2, column 'plan' has the unknown category 'gold'" in capsys.readouterr().err


def test_the_c_header_lists_the_codes_that_an_array_of_numbers_holds(served, tmp_path):
    model, graph = served
    text = graph.export_c(tmp_path / "m")[1].read_text()
    assert '// Column 3 "plan" of "X" holds the code of a category:\n//   0 "free"\n//   1 "paid"\n' in text
    (oslo,) = re.findall(r'(\d+) "Oslo"', text)
    row = NEW[:1].assign(age=41, city="Oslo", plan="paid", zip=5, debt=2)
    assert_same(graph(np.array([[0, 41, int(oslo), 1, 5, 0, 2]])), model, row)


@pytest.mark.parametrize("trees", [RandomForestClassifier(), service(HistGradientBoostingClassifier())])
def test_trees_are_sent_elsewhere(trees):
    with pytest.raises(fg.ModelError, match=r"Classifier; trees .* are not networks.*Treelite"):
        fg.from_sklearn(trees)

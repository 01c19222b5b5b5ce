"""scikit-learn models, imported directly and through skl2onnx, against their own predictions."""

import re

import numpy as np
import pytest

import fwdgraph as fg

pytest.importorskip("sklearn")

from sklearn import linear_model as linear
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier

from examples import fine_tune

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(1, 2, (60, 4))
NEW = np.random.default_rng(1).normal(1, 3, (9, 4))
CLASS = X[:, :3].argmax(1)
TARGETS = {
    "3 and 7": np.where(X[:, 0] > 1, 7, 3),
    "strings": np.array(["setosa", "ß", "a b"], object)[CLASS],
    "two strings": np.where(X[:, 0] > 1, "yes", "no"),
    "flags": X[:, 0] > 1,
    "classes": CLASS,
    "multilabel": (X[:, :3] > 1).astype(int),
    "number": np.abs(X[:, 0]) + 1,
    "column": X[:, :1],
    "numbers": X[:, :2] * X[:, 2:],
}


def classifier(**options):
    return MLPClassifier((6, 5), max_iter=8, learning_rate_init=0.05, random_state=0, **options)


def regressor(**options):
    return MLPRegressor(hidden_layer_sizes=(6,), max_iter=8, random_state=0, **options)


def after(*steps):
    return make_pipeline(*steps, linear.LogisticRegression()), "classes"


COLUMNS = [("a", pre.StandardScaler(), [3, 0]), ("b", "drop", [1]), ("c", pre.MinMaxScaler(), [])]
MODELS = [
    *((classifier(), target) for target in ("3 and 7", "strings", "two strings", "flags", "multilabel")),
    *((classifier(activation=name), "classes") for name in ("logistic", "tanh", "identity")),
    *((regressor(), target) for target in ("number", "numbers")),
    (regressor(loss="poisson"), "number"),
    *((linear.LogisticRegression(), target) for target in ("3 and 7", "strings")),
    *((linear.LinearRegression(), target) for target in ("number", "column", "numbers")),
    (linear.Ridge(fit_intercept=False), "numbers"),
    (linear.Ridge(), "column"),
    (linear.Lasso(0.1), "column"),
    *(
        (make(), "number")
        for make in (linear.SGDRegressor, linear.BayesianRidge, linear.PoissonRegressor, LinearSVR)
    ),
    (linear.TweedieRegressor(power=0), "number"),
    *((linear.SGDClassifier("log_loss", alpha=0.1, random_state=0), each) for each in ("classes", "flags")),
    *((linear.RidgeClassifier(), target) for target in ("flags", "multilabel")),
    (LinearSVC(), "strings"),
    (LinearDiscriminantAnalysis(), "classes"),
    after(pre.StandardScaler(with_mean=False), "passthrough", pre.MinMaxScaler((-1, 2), clip=True)),
    after(pre.RobustScaler(), make_pipeline(pre.MaxAbsScaler(), pre.StandardScaler(with_std=False))),
    *(after(pre.Normalizer(norm)) for norm in ("l1", "l2", "max")),
    after(pre.PolynomialFeatures(3), PCA(5, whiten=True)),
    after(ColumnTransformer(COLUMNS, remainder="passthrough")),
    (
        GridSearchCV(make_pipeline(pre.StandardScaler(), linear.Ridge()), {"ridge__alpha": [1, 9]}, cv=2),
        "number",
    ),
    (TransformedTargetRegressor(regressor(), transformer=pre.StandardScaler()), "numbers"),
    (TransformedTargetRegressor(linear.Ridge(), transformer=pre.MinMaxScaler()), "column"),
    (
        TransformedTargetRegressor(make_pipeline(PCA(), linear.Ridge()), func=np.log, inverse_func=np.exp),
        "number",
    ),
]


def assert_predicts_like(estimator, function, x, tolerance=1e-11):
    found = function(x)
    methods = ["predict", "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"]
    expected = [getattr(estimator, method)(x) for method in methods if hasattr(estimator, method)]
    for array, wanted in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(array, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            assert array.tolist() == wanted.tolist()
            assert array.dtype == wanted.dtype or wanted.dtype.kind in "OU"


@pytest.mark.parametrize(("estimator", "target"), MODELS, ids=lambda each: str(each).partition("(")[0])
def test_predictions_match_in_value_shape_and_dtype(estimator, target, engine):
    fitted = clone(estimator).fit(X, TARGETS[target])
    assert_predicts_like(fitted, engine(fg.from_sklearn(fitted)), NEW)


def test_a_model_fitted_in_float32_stays_there():
    fitted = make_pipeline(pre.StandardScaler(), classifier()).fit(X.astype("float32"), CLASS)
    assert_predicts_like(fitted, fg.from_sklearn(fitted).compile(), NEW.astype("float32"), 1e-5)


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_missing_values_are_imputed(engine):
    holes, new = np.where(X > 3, np.nan, X), np.where(NEW > 3, np.nan, NEW)
    holes[:, 1] = np.nan
    fitted = after(SimpleImputer(add_indicator=True))[0].fit(holes, CLASS)
    assert_predicts_like(fitted, engine(fg.from_sklearn(fitted)), new)


def test_a_table_is_read_by_column_name(engine, need):
    table = need("pandas").DataFrame(X, columns=list("abcd"))
    columns = ColumnTransformer(
        [("some", pre.StandardScaler(), ["d", "a"]), ("rest", "passthrough", slice("b", "c"))]
    )
    fitted = make_pipeline(columns, classifier()).fit(table, TARGETS["strings"])
    function = engine(fg.from_sklearn(fitted))
    assert_predicts_like(fitted, lambda x: function(x[list("dbca")].assign(note="text")), table)
    with pytest.raises(fg.FeedError, match=r"missing the columns \['c'\]"):
        function(table.drop(columns="c"))


def test_weights_are_copies_named_as_in_mlp():
    fitted = make_pipeline(pre.StandardScaler(), regressor()).fit(X, TARGETS["number"])
    graph, expected = fg.from_sklearn(fitted), fitted.predict(NEW)
    fitted[-1].coefs_[0][:] = fitted[0].mean_[:] = 0
    assert list(graph.parameters) == ["W1", "b1", "W2", "b2"]
    np.testing.assert_allclose(graph.forward(NEW).output, expected)


class Doubled(linear.Ridge):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (MLPClassifier(), "MLPClassifier is not fitted"),
        (make_pipeline(pre.StandardScaler(), linear.Ridge()), "StandardScaler is not fitted"),
        (
            make_pipeline(pre.KBinsDiscretizer(), DecisionTreeClassifier()),
            "KBinsDiscretizer, DecisionTreeClassifier",
        ),
        (Doubled().fit(X, CLASS), "does not support Doubled"),
        (MLPClassifier, "expects a fitted scikit-learn estimator"),
    ],
)
def test_what_cannot_be_imported_is_named(estimator, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        fg.from_sklearn(estimator)


EXPORTED = [
    *((classifier(), target) for target in ("3 and 7", "strings", "two strings")),
    *((linear.LogisticRegression(), target) for target in ("3 and 7", "strings", "two strings")),
    (linear.SGDClassifier("log_loss", random_state=0), "strings"),
    (linear.RidgeClassifier(), "classes"),
    (linear.Ridge(), "numbers"),
    (regressor(activation="tanh"), "numbers"),
    after(SimpleImputer(), pre.RobustScaler(), pre.MinMaxScaler(), pre.MaxAbsScaler(), pre.Normalizer("max")),
    after(pre.StandardScaler(), pre.PolynomialFeatures(), PCA(3), pre.Binarizer()),
    after(ColumnTransformer(COLUMNS[:2], remainder="passthrough")),
]


@pytest.mark.parametrize(
    ("estimator", "target", "dtype", "zipmap"),
    [
        *((*row, "float32", zipmap) for row in EXPORTED for zipmap in (True, False)),
        *((*row, "float64", False) for row in EXPORTED[:6]),
    ],
    ids=lambda each: str(each).partition("(")[0],
)
def test_exports_of_skl2onnx_match_onnx_runtime(estimator, target, dtype, zipmap, need, monkeypatch):
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        # skl2onnx imports these classes, which scikit-learn no longer has.
        monkeypatch.setattr(linear, name, type(name, (), {}), raising=False)
    skl2onnx, _ = need("skl2onnx"), need("onnxruntime")
    from onnx_models import assert_same, runtime_outputs

    fitted, x = clone(estimator).fit(X, TARGETS[target]), NEW.astype(dtype)
    options = {"zipmap": zipmap} if hasattr(fitted, "predict_proba") else None
    made = skl2onnx.to_onnx(fitted, x, options=options)
    assert_same(fg.from_onnx(made).forward(x).outputs, runtime_outputs(made, x))


def test_the_example_recovers_its_accuracy_by_fine_tuning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fine_tune.main()
    upright, slanted, tuned = map(float, re.findall(r"([\d.]+)% right", capsys.readouterr().out))
    assert upright > 95 and slanted < 60 and tuned > 85
    assert list(fg.load("slanted_digits.safetensors").parameters) == ["W1", "b1", "W2", "b2"]


def test_a_frame_with_missing_values_and_columns_that_are_dropped(need, engine, tmp_path):
    pandas = need("pandas")
    frame = pandas.DataFrame({"id": list("uvw"), "a": pandas.array([1, None, 3], "Int64"), "b": [1.0, 5, 2]})
    chosen = ColumnTransformer([("imputed", SimpleImputer(), ["b", "a"])])
    model = make_pipeline(chosen, linear.Ridge()).fit(frame, [1, 2, 3])
    predict = engine(fg.load(fg.from_sklearn(model).save(tmp_path / "m.safetensors")))
    for feed in (frame, frame[["b", "a"]], frame.convert_dtypes()):
        np.testing.assert_allclose(predict(feed), model.predict(frame))
    with pytest.raises(fg.FeedError, match=r"text in the columns \['b'\]"):
        predict(frame.assign(b=list("xyz")))


def test_a_transformer_alone_is_told_to_bring_a_model():
    with pytest.raises(fg.ModelError, match="ColumnTransformer only transforms; give a pipeline"):
        fg.from_sklearn(ColumnTransformer([("scaled", pre.StandardScaler(), [0])]).fit(X))

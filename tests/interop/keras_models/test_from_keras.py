"""Models of Keras 3, against Keras itself. keras_cases.py takes every case through every route."""

import types

import numpy as np
import pytest
from keras_cases import built, cases, check, imported, in_keras, routes

import fwdgraph as fg


class AnyLayer:
    """Stands in for Keras while the names of the cases are collected."""

    def __getattr__(self, name):
        return types.SimpleNamespace(__name__=name)


NAMES = list(cases(types.SimpleNamespace(layers=AnyLayer(), ops=None, __version__="3")))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def keras(need):
    need("torch")
    return need("keras")


@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients_are_those_of_keras(name, keras, tmp_path):
    model, feeds = built(keras, cases(keras)[name])
    expected, all_routes = in_keras(keras, model, feeds), routes(name)
    is_about_weights = name.startswith(("shared", "nested", "frozen", "heads", "bidirectional"))
    for route in all_routes if is_about_weights else [all_routes[NAMES.index(name) % 3]]:
        check(
            imported(model, route, tmp_path), model, feeds, expected, compiled=name in ("conv 2", "masking")
        )


def test_names_are_kept_and_layers_are_scopes(keras):
    L = keras.layers
    x, dense = keras.Input((None, 3), name="x"), L.Dense(3, "relu", name="hidden")
    inner = keras.Sequential([keras.Input((None, 3)), L.BatchNormalization(name="norm")], name="inner")
    graph = fg.from_keras(keras.Model({"words": x}, {"scores": inner(dense(dense(x)))}))
    assert [(node.name, node.shape) for node in graph.inputs] == [("words", ("batch", "words_1", 3))]
    assert [node.name for node in graph.outputs] == ["scores"]
    assert set(graph.parameters) == {"hidden/kernel", "hidden/bias", "inner/norm/gamma", "inner/norm/beta"}
    assert graph["hidden"].op == graph["hidden:1"].op == "relu"
    assert graph["inner/norm"].scope == ("inner", "norm")
    assert graph["inner/norm/moving_mean"].op == "constant"


def test_a_layer_that_nested_models_share_has_one_weight(keras, tmp_path):
    model, _ = built(keras, cases(keras)["shared by models"])
    assert len(fg.from_keras(model).parameters) == len(model.weights)
    with pytest.raises(fg.ModelError, match=r"nested models share.*from_keras"):
        imported(model, ".keras", tmp_path)


def test_shapes_pins_and_frees_sizes(keras):
    model = keras.Sequential([keras.Input((None, 2), batch_size=4, name="x"), keras.layers.Conv1D(1, 2)])
    assert fg.from_keras(model, shapes={"x": ("batch", 9, 2)}).outputs[0].shape == ("batch", 8, 1)
    with pytest.raises(fg.ModelError, match=r"names 'y', but the inputs are \['x'\]"):
        fg.from_keras(model, shapes={"y": (1, 9, 2)})
    with pytest.raises(fg.ShapeError, match="shapes= gives"):
        fg.from_keras(model, shapes={"x": (9, 2)})
    with pytest.raises(fg.ModelError, match=r"Conv1D.*kernel has the shape"):
        fg.from_keras(model, shapes={"x": (1, 9, 3)})


def test_the_graph_keeps_its_weights_when_the_model_changes(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
    graph = fg.from_keras(model)
    model.set_weights([np.zeros((2, 1)), np.zeros(1)])
    assert graph.forward([1, 2]).output == 3


@pytest.mark.parametrize("route", ["memory", ".keras"])
@pytest.mark.parametrize(
    ("policy", "dtype"), [("float64",) * 2, ("float16", "float32"), ("bfloat16", "float32")]
)
def test_half_precision_is_widened_and_double_is_kept(policy, dtype, route, keras, tmp_path):
    dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(1.5), dtype=policy)
    model = keras.Sequential([keras.Input((2,), dtype=policy), dense])
    output = imported(model, route, tmp_path).forward([[1, 2]]).output
    np.testing.assert_array_equal(output, np.array([[4.5]], dtype), strict=True)


@pytest.mark.parametrize("route", ["memory", ".keras", ".h5"])
def test_code_is_named_and_not_run(route, keras, tmp_path):
    class Doubler(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    class Dense(keras.layers.Dense):
        def __init__(self, width, **options):
            super().__init__(width, **options)

        def get_config(self):
            return {**super().get_config(), "width": self.units}

    own = [keras.layers.Lambda(lambda x: x + 1, name="plus"), Doubler(name="twice")]
    with pytest.raises(fg.ModelError, match=r"'plus' \(Lambda\), 'twice' \(.*Doubler\)"):
        imported(keras.Sequential([keras.Input((2,)), *own]), route, tmp_path)
    with pytest.raises(fg.ModelError, match="'namesake'"):
        imported(keras.Sequential([keras.Input((2,)), Dense(2, name="namesake")]), route, tmp_path)


def test_what_would_differ_from_keras_is_refused(keras):
    L, x = keras.layers, keras.Input((3, 4), batch_size=1)
    refused = {
        "graph.stream": L.GRU(2, stateful=True)(x),
        "training=True": L.Dropout(0.5)(x, training=True),
        "the activation 'sparsemax'": L.Dense(2, "sparsemax")(x),
        "sliding_window=2": L.MultiHeadAttention(1, 2, sliding_window=2)(x, x),
        "'bicubic'": L.UpSampling2D(interpolation="bicubic")(x[..., None]),
    }
    for cause, y in refused.items():
        with pytest.raises(fg.ModelError, match=cause):
            fg.from_keras(keras.Model(x, y))


def test_what_is_no_whole_model_is_explained(keras, tmp_path):
    class Own(keras.Model):
        def call(self, x):
            return x

    own, unbuilt = Own(), keras.Sequential([keras.layers.Dense(2)])
    own(np.ones((1, 2)))
    with pytest.raises(fg.ModelError, match="Own is a subclass of Model"):
        fg.from_keras(own)
    with pytest.raises(fg.ModelError, match="no weights yet"):
        fg.from_keras(unbuilt)
    for wrong in ("m.keras", unbuilt.layers[0]):
        with pytest.raises(fg.DTypeError, match="takes a Keras model"):
            fg.from_keras(wrong)
    unbuilt.build((None, 3))
    unbuilt.save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(fg.ModelError, match=r"no model.*load_weights"):
        fg.load(tmp_path / "m.weights.h5")

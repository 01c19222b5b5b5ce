"""Files from both of PyTorch's exporters, against the modules' own results."""

import io

import pytest

import fwdgraph as fg

pytest.importorskip("torch")
pytest.importorskip("onnxscript")

import torch
import torch_models as models
from torch_models import assert_computes

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("make", models.MODELS)
def test_files_of_the_torchscript_exporter(make, opset):
    (module, draw), file = models.build(make), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    torch.onnx.export(module, (draw(2),), file, dynamo=False, **options)
    assert_computes(fg.from_onnx(file.getvalue()), module, draw(5), compiled=opset == 20)


@pytest.mark.parametrize("make", [models.unet, models.gpt, models.tensor_methods])
def test_files_of_the_dynamo_exporter(make):
    module, draw = models.build(make)
    program = torch.onnx.export(module, (draw(2),), dynamic_shapes=({0: "batch"},), verbose=False)
    assert_computes(fg.from_onnx(program.model_proto), module, draw(5))

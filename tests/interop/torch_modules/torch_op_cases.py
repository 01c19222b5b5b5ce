"""Import PyTorch's own operator samples (`op_db`), and compare values and gradients in float32.

    python tests/interop/torch_modules/torch_op_cases.py [--samples 5] [--fixed] [--verbose] [operator ...]

A sample passes, is refused with an error, or is wrong. The exit status is 1 if any is wrong.
"""

import argparse
import re
import sys
import warnings
from collections import Counter

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import fwdgraph as fg

RANDOM = "random or uninitialised"
OUT_OF_SCOPE = {
    "factorisations": r"""linalg\.(?!cross|diagonal|vecdot|multi_dot|norm|matrix_norm|vander|vector_norm).*
        cholesky.* lu lu_.* qr geqrf ormqr svd.* pca_lowrank pinverse triangular_solve logdet matrix_exp
        norm\.nuc""",
    "FFTs": r"fft\..* stft istft",
    "sparse": r"sparse\..* to_sparse",
    "complex": r"complex polar view_as_complex cdouble cfloat chalf",
    "special functions": r"""special\..* i0 igammac? (mv)?lgamma.* digamma polygamma.* erfinv
        signal\.windows\.kaiser""",
    RANDOM: r"""cauchy exponential geometric log_normal normal.* uniform rand.* multinomial bernoulli
        .*dropout(.d)? .*with_train .*rrelu .*fractional_max.* .*empty.* resize_.*""",
    "no tensor result, or for GPUs": r"item equal allclose broadcast_shapes jiterator.* .*triton.*",
}


class Sample(torch.nn.Module):
    """An operator with a sample's options, as a function of its tensors."""

    def __init__(self, operator, sample):
        super().__init__()
        self.operator = operator.op
        self.leaves, self.tree = tree_flatten((sample.input, sample.args, sample.kwargs))

    def forward(self, *tensors):
        given = (each.clone() for each in tensors)  # some operators write to them
        leaves = [next(given) if torch.is_tensor(each) else each for each in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.tree)
        return self.operator(first, *args, **kwargs)


def operators():
    from torch.testing._internal.common_methods_invocations import op_db  # slow to import

    return [each for each in op_db if torch.float32 in each.supported_dtypes("cpu")]


def samples_of(operator, most):
    """At most so many, spread evenly over the operator's own."""
    torch.manual_seed(0)
    samples = list(operator.sample_inputs("cpu", torch.float32))
    chosen = np.unique(np.linspace(0, len(samples) - 1, min(most, len(samples))).round().astype(int))
    return [(at, samples[at]) for at in chosen]


def reason_to_leave_out(operator, sample):
    for reason, patterns in OUT_OF_SCOPE.items():
        if re.fullmatch("|".join(patterns.split()), operator.full_name):
            return reason
    leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
    options = [x for x in leaves if isinstance(x, str | int | float)]
    if any(isinstance(x, complex) for x in leaves):
        return "complex"
    if re.fullmatch(r"linalg\.(matrix_)?norm.*", operator.full_name):
        order, *rest = (*sample.args, None) if sample.args else (sample.kwargs.get("ord"), None)
        axes = sample.kwargs.get("dim", rest[0])
        of_matrices = "matrix" in operator.name or (sample.input.ndim if axes is None else np.size(axes)) == 2
        if order == "nuc" or (order in (2, -2) and of_matrices):
            return "factorisations"
    if sample.kwargs.get("dropout_p") or ("multi_head" in operator.name and any(0 < x < 1 for x in options)):
        return RANDOM
    return None if any(map(torch.is_tensor, leaves)) else "no tensor argument"


def outcome(operator, sample, fixed=False):
    """ "passed", "refused" or "wrong", and why."""
    module = Sample(operator, sample)
    tensors = [x.detach().contiguous() for x in module.leaves if torch.is_tensor(x)]
    fixed = fixed or (operator.name.startswith("squeeze") and not sample.args)  # it would keep a free batch
    shapes = {f"tensors_{at}": tuple(x.shape) for at, x in enumerate(tensors)} if fixed else None
    try:
        graph = fg.from_torch(module, tuple(tensors), shapes)
        run = graph.forward(*tensors)
    except fg.FwdGraphError as error:
        return "refused", str(error)
    for at, (found, right) in enumerate(zip(run.outputs, tree_leaves(module(*tensors)), strict=True)):
        if not agrees(found, right.numpy()):
            return "wrong", f"output {at}"
    upstream, expected = gradients(module, tensors, operator.supports_autograd)
    found = run.backward(upstream if len(upstream) > 1 else upstream[0]) if expected else {}
    for at, right in expected.items():
        ours = found[graph.inputs[at]]
        if not slopes_agree(ours, right):  # PyTorch's own rounding may be at fault
            doubled = [x.double() if x.is_floating_point() else x for x in tensors]
            if not slopes_agree(ours, gradients(module, doubled, True, upstream)[1][at].float()):
                return "wrong", f"gradient {at}"
    return "passed", "with gradients" if expected else ""


def gradients(module, tensors, has_any, upstream=None):
    """A random upstream gradient for each result, and PyTorch's gradient at each input that has one."""
    leaves = [x.clone() for x in tensors]
    for x in leaves if has_any else ():
        try:
            x.requires_grad_()
            for y in tree_leaves(module(*leaves)):
                y.requires_grad and torch.autograd.grad(y.sum(), x, allow_unused=True)
        except RuntimeError, ValueError:  # an integer, or an argument such as a class's weight
            x.requires_grad_(False)
    results = tree_leaves(module(*leaves))
    upstream = upstream or [torch.randn_like(y) if y.requires_grad else None for y in results]
    terms = [(y * g).sum() for y, g in zip(results, upstream) if g is not None]
    if terms:
        sum(terms).backward()
    expected = {
        at: torch.zeros_like(x) + x.grad.to_dense() for at, x in enumerate(leaves) if x.grad is not None
    }
    return upstream, expected


def slopes_agree(found, right):
    """Where PyTorch has no finite slope, any is right."""
    return agrees(np.where(right.isfinite(), found, right), right.numpy(), 1e-3)


def agrees(found, right, tolerance=1e-4):
    if (found.shape, found.dtype) != (right.shape, right.dtype):
        return False
    if right.dtype.kind != "f":
        return np.array_equal(found, right)
    scale = min(np.abs(right[np.isfinite(right)]).max(initial=0), 100)
    return np.allclose(found, right, tolerance, 1e-5 + tolerance * scale / 10, equal_nan=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="regular expressions; by default, all")
    parser.add_argument("--samples", type=int, default=5, help="the most for each operator")
    parser.add_argument("--fixed", action="store_true", help="leave no batch free, which is faster")
    parser.add_argument("--verbose", action="store_true")
    options, counts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for operator in operators():
        if not re.fullmatch("|".join(options.operators) or ".*", operator.full_name):
            continue
        for at, sample in samples_of(operator, options.samples):
            if reason := reason_to_leave_out(operator, sample):
                counts[f"left out, {reason}"] += 1
                continue
            try:
                kind, why = outcome(operator, sample, options.fixed)
            except Exception as error:
                kind, why = "wrong", repr(error)
            counts.update([kind, f"passed {why}"] if kind == "passed" and why else [kind])
            if kind == "wrong" or (kind == "refused" and options.verbose):
                print(f"{kind} {operator.full_name} {at}: {why}"[:330], flush=True)
    total = counts["passed"] + counts["refused"] + counts["wrong"]
    print(*(f"{count:6} {kind}" for kind, count in sorted(counts.items())), sep="\n")
    print(f"{counts['passed'] / total:.1%} of the {total} samples in scope pass")
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())

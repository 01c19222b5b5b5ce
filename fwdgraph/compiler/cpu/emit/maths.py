"""Elementary functions on vectors of any width, in float32 and float64, within 4 ulp.

Each reduces its argument to a short interval, sums a series there, and undoes the reduction.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fwdgraph.compiler.cpu.emit.values import Value, Variable
from fwdgraph.ir.arrays import FLOAT32, FLOAT64

_fma = Value.times_plus

# The first part of each constant has so few bits that its product with a small integer is exact.
_LN2 = ((0.693359375, -2.1219444005469057e-4), (0.6931471803691238, 1.9082149292705877e-10))
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)

# (1 + 2x) exp(x * x) erfc(x) - 1 as a polynomial in (x - k) / (x + k), with k = 2 in float32 and 4 in
# float64: mpmath.chebyfit from x = 0 to where erfc underflows.
_ERFC = (
    (0.276978391144088, -0.0927639169344334, -0.16603129749266193, 0.1640536474439599,
     -0.054205721699438644, -0.00804796595931893, 0.008639491471215021, 0.0012824424978298314,
     -0.0012513748068165183, -0.0003730590675364628, 2.1667789318207296e-05),
    (0.23299511862555256, -0.13962111684056264, 0.015379652102606434, 0.06809705425471074,
     -0.10103906603559304, 0.09373283499772478, -0.0663303658271374, 0.03716751554600587,
     -0.01619773389628393, 0.005031969925454691, -0.0007577743135517262, -0.00019925657847632148,
     0.00015062573837285406, -2.4398917153665706e-05, -1.12323425606321e-05, 5.707283228489271e-06,
     3.104608870181641e-07, -8.190803148450041e-07, 5.829586025103651e-08, 1.018155763923159e-07,
     -9.229782964906569e-09, -8.827824139476265e-09),
)  # fmt: skip

# log(erfc(x)) as a polynomial in x - 1, up to x = 4: a minimax fit of the absolute error in erfc.
_LOG_ERFC = (-1.8496056086998602, -2.6389585201531918, -0.8432270396403929, -0.041025745262668674,
             0.00902584575438014, -0.0011503702705023316)  # fmt: skip


def _by_width[T](x: Value, single: T, double: T) -> T:
    return single if x.dtype == FLOAT32 else double


def _fraction_bits(x: Value) -> int:
    return _by_width(x, 23, 52)


def _bias(x: Value) -> int:
    return _by_width(x, 127, 1023)


def _bits(x: Value) -> Value:
    return x.bits_as(np.dtype(f"i{x.dtype.itemsize}"))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


def _in_pairs(x: Value, coefficients: Sequence[float]) -> Value:
    """The same polynomial, as one in x * x: as many instructions, but fewer that wait for each other."""
    pairs = [_polynomial(x, coefficients[at : at + 2]) for at in range(0, len(coefficients), 2)]
    square = x * x
    return functools.reduce(lambda result, pair: _fma(result, square, pair), reversed(pairs))


@functools.cache
def _economised(series: tuple[float, ...], low: float, high: float, count: int) -> list[float]:
    """`count` coefficients that follow a longer power series almost as well as any can, on an interval."""
    whole = Polynomial(series).convert([low, high], Chebyshev)
    return [float(each) for each in whole.truncate(count).convert(kind=Polynomial).coef]


def _at_most(x: Value, limit: float) -> Value:
    return (x > limit).choose(limit, x)  # NaN stays NaN


def _at_least(x: Value, limit: float) -> Value:
    return (x < limit).choose(limit, x)


def _nearest_multiple(x: Value, unit: float, offset: int = 0) -> tuple[Value, Value]:
    """n = round(x / unit): as a float, and as an integer whose low bits are n + offset."""
    shifter = 1.5 * 2 ** _fraction_bits(x) + offset  # adding it pushes the fraction out of the float
    shifted = _fma(x, 1 / unit, shifter)
    return shifted - shifter, _bits(shifted)


def _power_of_two(x: Value, biased_exponent: Value) -> Value:
    return (biased_exponent << _fraction_bits(x)).bits_as(x.dtype)


def _reduced(x: Value, offset: int) -> tuple[Value, Value]:
    """x = n ln(2) + r. Gives r, and an integer whose low bits are n + offset."""
    (high, low), (n, exponent) = _by_width(x, *_LN2), _nearest_multiple(x, math.log(2), offset)
    return _fma(n, -low, _fma(n, -high, x)), exponent


def _small_expm1(r: Value, rate: int = 1) -> Value:
    """(exp(rate * r) - 1) / rate, for |rate * r| up to ln(2) / 2."""
    series = tuple(rate ** (k - 1) / math.factorial(k) for k in range(2, 18))
    return _fma(r * r, _in_pairs(r, _economised(series, -0.35 / rate, 0.35 / rate, _by_width(r, 5, 11))), r)


def exp(x: Value, correction: Value | None = None) -> Value:
    x = _at_least(_at_most(x, _by_width(x, 89, 710)), _by_width(x, -105, -746))
    r, exponent = _reduced(x, offset=2 * _bias(x))
    half = exponent >> 1  # 2 ** n in two factors, so that results near overflow and underflow are right
    first, second = _power_of_two(x, half), _power_of_two(x, exponent - half)
    return _fma(_small_expm1(r if correction is None else r + correction), first, first) * second


def expm1(x: Value) -> Value:
    bounded = _at_least(_at_most(x, _by_width(x, 89, 710)), -40)
    r, exponent = _reduced(bounded, offset=_bias(x) - 1)
    half_scale = _power_of_two(x, exponent)  # the whole of it could overflow
    result = _fma(_small_expm1(r), half_scale, half_scale - 0.5) * 2
    return (x.call("fabs") < 1e-20).choose(x, result)


def tanh(x: Value) -> Value:
    size = _at_most(x.call("fabs"), _by_width(x, 10, 20))
    n, exponent = _nearest_multiple(size, math.log(2) / 2, offset=_bias(x) - 1)
    r = _fma(n, -math.log(2) / 2, size)  # one part of ln 2 will do: where n is large, tanh is flat
    half_scale = _power_of_two(x, exponent)
    half = _fma(_small_expm1(r, rate=2), half_scale + half_scale, half_scale - 0.5)
    return (half / (half + 1)).call("copysign", x)  # where half is expm1(2 |x|) / 2


def log(x: Value) -> Value:
    fraction_bits = _fraction_bits(x)
    subnormal = x < float(np.finfo(x.dtype).tiny)
    bits = _bits(subnormal.choose(x * 2.0**fraction_bits, x))
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> fraction_bits
    f = (bits - (exponent << fraction_bits)).bits_as(x.dtype) - 1  # x = (1 + f) * 2 ** exponent
    n = exponent.to(np.dtype("int32")).to(x.dtype) - subnormal.choose(x.like(fraction_bits), 0)
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s)
    rest = s * s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(1, _by_width(x, 5, 11))])
    high, low = _by_width(x, *_LN2)
    result = _fma(n, high, _fma(s, rest - f, _fma(n, low, f)))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    result = log(rounded) + ((rounded > 0) & (rounded < math.inf)).choose(lost, 0)
    return rounded.equals(1).choose(x, result)


def _erfc_of_positive(x: Value) -> Value:
    x, k = _at_most(x, _by_width(x, 10.15, 27.3)), _by_width(x, 2, 4)
    scaled = _polynomial(_fma(x / (x + k), 2, -1), _by_width(x, *_ERFC))
    unit = _by_width(x, 2.0**-8, 2.0**-20)
    short = _nearest_multiple(x, unit)[0] * unit  # its square is exact
    bell = exp(-(short * short), correction=(short - x) * (short + x))
    divisor = _fma(x, 2, 1)
    scaled = scaled - _fma(x, 2, 1 - divisor) / divisor  # nearly makes up for the divisor's rounding
    return _fma(scaled, bell, bell) / divisor


def erfc(x: Value) -> Value:
    tail = _erfc_of_positive(x.call("fabs"))
    return (x < 0).choose(2 - tail, tail)


def erf(x: Value) -> Value:
    size = x.call("fabs")
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(22)]
    series = _economised((terms[0] - 1, *terms[1:]), 0, 1, _by_width(x, 7, 13))
    near_zero = _fma(size, _polynomial(x * x, series), size)
    if x.dtype == FLOAT32:
        rest, exponent = _reduced(_polynomial(_at_most(size, 4) - 1, _LOG_ERFC), _bias(x))
        scale = _power_of_two(x, exponent)
        tail = _fma(_small_expm1(rest), scale, scale)
    else:
        tail = _erfc_of_positive(size)
    return (size < 1).choose(near_zero, 1 - tail).call("copysign", x)


def _sine(x: Value, quarter_turns: int, name: str) -> Value:
    r = x.to(FLOAT64)
    n, quadrant = _nearest_multiple(r, math.pi / 2, offset=quarter_turns)
    for part in _HALF_PI[: _by_width(x, 3, 4)]:
        r = _fma(n, -part, r)
    square, powers = r * r, range(1, _by_width(x, 6, 9))
    sine = _fma(r * square, _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in powers]), r)
    cosine = _fma(square, _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in powers]), 1)
    value = (quadrant & 1).equals(0).choose(sine, cosine)
    result = Variable((quadrant & 2).equals(0).choose(value, -value).to(x.dtype))
    large = x.call("fabs") > 1e6
    with x.code.when(large.any(), likely=False):  # the C library knows enough digits of pi for these
        result.set(large.choose(x.call(name), result.get()))
    return result.get()


def sin(x: Value) -> Value:
    return x.equals(0).choose(x, _sine(x, 0, "sin"))


def cos(x: Value) -> Value:
    return _sine(x, 1, "cos")

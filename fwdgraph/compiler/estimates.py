"""Likely values of free sizes, for choices that affect only speed."""

from fwdgraph.ir.sizes import Size, terms_of, upper_bound

LIKELY_SIZE = 48.0


def estimate(size: Size) -> float:
    """It is a float, which generated code refuses as an address or a bound."""
    terms = terms_of(upper_bound(size)).items()
    return sum((number * LIKELY_SIZE ** len(monomial) for monomial, number in terms), 0.0)

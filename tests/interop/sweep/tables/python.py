"""Python's own values in a script: numbers, lists, dicts and strings. Python is the reference."""

from math import inf, nan

from entries import SINGLE, op
from inputs import Among, Given


def known(python, **choices):
    op(python, dtypes=SINGLE, **choices)


# A number is worked out while the script is read if it is known, and by a kernel if it comes from a tensor.
for call in ("log2(v)", "log10(v)", "log(v, 3.0)", "degrees(v)", "radians(v)", "sqrt(v)", "exp(-v)", "floor(v)"):
    values = (1000.0, 2.0**29, 1e-7)
    known(f"v = $v; return math.{call}", v=values)
    op(f"v = x.item(); return math.{call}", x=Among(list(values), 1), dtypes=SINGLE, traced=False, gradients=False)
known("int(math.log10(1000.0)), int(math.log2(2.0**29)), math.gcd(-12, 18), math.gcd(0, 0)")
known("math.isnan($v), math.isinf($v), math.isfinite($v), abs($v), -($v)", v=(nan, -inf, -0.0))
known("divmod($a, $b), $a // $b, $a % $b, min($a, $b, 0) + 0.0, max($a, $b, 0) + 0.0", a=(7, -7.5), b=(2, -2))
op("n = int(x); return n // -2, n % -2, abs(n), ~n", x=Given([-7.5]), dtypes=SINGLE, traced=False, gradients=False)

known("a = [3, 1, 2]; a.insert(-1, 7); a.remove(1); a.reverse(); return a, a.pop(0), a.index(7), a.count(3), len(a)")
known("a = [3, 1, 2]; a.sort(); return a, sorted(a, reverse=True), sum(a), any(a), all(a), list(range(2)) * 2")
known("d = dict([('a', 1)]); d.update({'b': 2}); d.setdefault('c', 3); return d.get('z', 4), list(d.values())")
known("d = {1: 2, 3: 4}; return list(d.keys()), list(d.items()), d.pop(1), 1 in d")
known("s = 'a-b-c'; return s.startswith('a-'), s.endswith('b'), len(s.split('-')), s.replace('-', '') == 'abc'")
known("torch.floordiv(-7, 2)")

from tests.support.isolation import run_python

# Each runs in a fresh process, where NumPy 2 has not yet loaded `numpy.random`.
PRELUDE = """
import sys, numpy
before = set(sys.modules)
import mxgluon as mx
x = mx.nd.zeros((1, 3))
"""


def test_serving_a_model_does_not_load_openssl():
    done = run_python(f"""{PRELUDE}
net = mx.gluon.nn.Dense(2)
net.initialize()
net.hybridize()
net(x)
print(sorted({{"hashlib", "ssl", "numpy.random"}} & set(sys.modules) - before))
""")
    assert done.stdout == "[]\n", done.stderr


def test_an_export_keeps_the_first_number_that_the_process_drew(tmp_path):
    done = run_python(f"""{PRELUDE}
net = mx.gluon.nn.HybridLambda(lambda F, x: x + numpy.random.rand())
net.hybridize()
drawn = net(x)
exported = mx.gluon.SymbolBlock.imports(net.export({str(tmp_path / "net")!r})[0], "data")
numpy.testing.assert_allclose(exported(x).asnumpy(), drawn.asnumpy(), rtol=1e-6)
""")
    assert done.returncode == 0, done.stderr

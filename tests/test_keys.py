"""A function's key covers all that it reads, is the same in any process, or is refused."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from easyfirst import Stage
from easyfirst.errors import UserError
from easyfirst.store.code import CodeDigest
from test_hooks import study_file_of
from tiny import reopen, trained

IMPORTS = """
import collections, dataclasses, enum, functools, operator, re, types, typing
import numpy as np, pandas as pd, scipy.sparse, scipy.stats, torch
from sklearn import linear_model, neighbors, tree
from easyfirst.stage import cycle
X, Y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
frame = pd.DataFrame({"kind": list("abcabc"), "level": [1, 2, 3, 1, 2, 3]}, range(10, 16))
"""
# Each makes `x` from N, and then says how a function uses it.
VALUES = [
    "x = frame.index[frame.level == N] -> frame.index.isin(x), x.is_unique",
    "x = frame.index[:N] -> len(x)",
    "x = frame.set_index(['kind', 'level']).index[:N] -> x.is_monotonic_increasing",
    "x = frame.kind[:N].unique() -> frame.kind.isin(x)",
    "x = pd.Categorical(list('ab'), list('aba')[N - 1 : N + 1]) -> x.codes",
    "x = pd.Series(list('ab'), dtype=pd.CategoricalDtype(list('aba')[N - 1 :][:2])) -> x.cat.codes",
    "x = pd.array([N, None], 'Int64') -> x.sum()",
    "x = pd.cut([1, 2, 3], N + 1) -> x.codes",
    "x = pd.Series([np.arange(2000) == 500 + N]) -> x[0]",
    "x = pd.DataFrame({'a': [types.SimpleNamespace(n=N)], 'b': [object()]}) -> x.a[0].n",
    "x = frame[N:].groupby('kind') -> x['level'].mean()",
    "x = pd.Timestamp(2020, N, 1) -> x.month",
    "x = np.dtype(f'f{4 * N}') -> np.ones(1, x)",
    "x = [torch.float16, torch.float32][N - 1] -> torch.ones(1, dtype=x)",
    "x = np.ma.array([1, 999999], mask=[0, N - 1]) -> x.sum()",
    "x = np.array(['long enough to be kept elsewhere' * N], 'T') -> x[0]",
    "x = scipy.sparse.csr_array(np.eye(3) * N) -> x.max(), x @ np.ones(3)",
    "x = scipy.stats.beta(N, 2) -> x.pdf(0.3), x.ppf(0.3), x.rvs()",
    "x = scipy.stats.norm(N).cdf -> x(0)",
    "x = torch.distributions.Beta(float(N), 2.0) -> x.mean",
    "x = torch.distributions.Bernoulli(**{['probs', 'logits'][N - 1]: 0.3}) -> x.probs, x.logits",
    "x = linear_model.LogisticRegression(C=N).fit(X, Y) -> x.predict_proba(X)",
    "x = tree.DecisionTreeClassifier(random_state=0).fit(X * N, Y) -> x.predict(X)",
    "x = neighbors.KNeighborsClassifier(2).fit(X * N, Y) -> x.predict(X)",
    "x = np.random.default_rng(N) -> x.bit_generator",
    "x = torch.Generator().manual_seed(N) -> x.initial_seed()",
    "torch.manual_seed(N); x = torch.nn.Sequential(torch.nn.Linear(2, 2)) -> x(torch.ones(2))",
    "x = torch.tensor([1 + N * 1j]) -> x.abs()",
    "x = (torch.eye(2) * N).to_sparse() -> x.sum()",
    "x = collections.namedtuple('P', ['a b', 'b a'][N - 1])(1, 2) -> x.a",
    "class P(typing.NamedTuple):\n a: int\n def b(self): return N\nx = P(1) -> x.b()",
    "x = enum.Enum('E', {'A': N}).A -> x.value",
    "class E(enum.IntEnum):\n A = 1\n def b(self): return N\nx = E.A -> x.b()",
    "x = types.SimpleNamespace(a=types.SimpleNamespace(b=N)) -> vars(x.a)",
    "x = collections.deque([N]) -> x[0]",
    "x = collections.defaultdict(lambda: N) -> x.default_factory()",
    "x = types.MappingProxyType({'a': N}) -> x['a']",
    "x = {'a': N}.get -> x('a')",
    "x = {'a': N}.values() -> sum(x)",
    "x = operator.itemgetter(N) -> x('abc')",
    "x = re.compile('a' * N) -> x.match('a')",
    "x = [np.exp, scipy.special.expit][N - 1] -> x(1)",
    "x = np.vectorize(lambda a: a * N) -> x([1])",
    "@dataclasses.dataclass(slots=True)\nclass A:\n a: int\nx = A(N) -> x.a",
    "x = dataclasses.make_dataclass('A', [], namespace={'a': N})() -> x.a",
    "class x:\n a = N -> x.a",
    "class A(dict):\n def b(self): return N\nx = A() -> x.b()",
    "class A:\n @functools.cached_property\n def a(self): return N\nx = A() -> x.a",
    "class A: pass\nx = A(); x.a = collections.Counter(a=N).total -> x.a()",
    "class A:\n def __init__(self, a): self.a = a\nx = {A('a'), A('b'), A(N), 'c'} -> len(x)",
    "@functools.lru_cache\ndef x(): return N -> x()",
    "@torch.no_grad()\ndef x(): return N -> x()",
    "def x(): return x.a\nx.a = N -> x()",
    "x = torch.func.vmap(lambda a: a * N) -> x(torch.ones(2))",
    "from easyfirst.data.tables import text; x = vars(text).copy()\n"
    "exec('def make(n): return lambda: n', x); x = x['make'](N) -> x()",
    "x = types.ModuleType('mine'); x.a_1 = N -> getattr(x, f'a_{1}')",
    "x = [N] -> x.append(x.pop()), x[0]",
    "a, b = [1], [2]; x = a, b, (a, b)[N - 1] -> x[2]",
    "x = N\ndef g():\n global x\n x += 0\n return x -> g()",
    "x = N -> frame.query('level < @x')",
    "x = N\ndef g():\n class A:\n  a = x\n return A.a -> g()",
]


def defined(source, **names):
    exec(IMPORTS + source, names := names | {"__name__": "__main__"})
    return names["f"]


def reader(case, number):
    made, _, used = case.replace("(N", f"({number}").partition(" -> ")
    return defined(f"N = {number}\n{made}\ndef f(): return {used}")


def keys():
    return [CodeDigest(reader(case, 1)).value for case in VALUES]


@pytest.mark.parametrize("settings", [False, True])
def test_other_content_is_another_key_and_using_a_value_is_not(settings):
    wrong = []
    for case in VALUES:
        first, used, other = (reader(case, number) for number in (1, 1, 2))
        used()
        found = [CodeDigest(each, settings=settings).value for each in (first, used, other)]
        wrong += [] if found[0] == found[1] != found[2] else [(case, found)]
    assert not wrong


@pytest.mark.slow
def test_keys_are_the_same_in_another_process():
    script = "import json, test_keys; print(json.dumps(test_keys.keys()))"
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": paths}
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert dict(zip(VALUES, theirs, strict=True)) == dict(zip(VALUES, keys(), strict=True))


RELEASED = {
    "q = 0.7\ndef f(z, t, a=1, *, b=None): return (q * z[..., 0]).exp()[...]": "e1424",
    "A, B = torch.ones(2), torch.eye(2)\ndef g(): return B\ndef f(): return A, B, g(), X": "63815",
    "def f(epoch): return cycle(pd.Series(Y, frame.index), frame.level, [1, {'a': {2}}])": "fb039",
    "calls, n = [], 0\ndef f():\n global n\n import torch\n n += 1\n calls.append(1)": "6e269",
    "f = torch.nn.CrossEntropyLoss(torch.ones(2), reduction='none')": "5e5ae",
    "class A:\n def __init__(s): s.q = 2\n def __call__(s): return s.q\nf = A()": "f26bd",
    "@dataclasses.dataclass\nclass A:\n q: float = 1\nf = functools.partial(np.add, A)": "5f295",
    "def f(): return study.settings.options['q'], study.settings.pacing.start": "c542f",
}


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="each Python compiles in its own way")
@pytest.mark.parametrize("source", RELEASED)
def test_a_key_that_was_right_is_the_released_one(source, study):
    study.settings.options["q"] = 2
    assert CodeDigest(defined(source, study=study), settings=True).value[:5] == RELEASED[source]


@pytest.mark.parametrize(
    "body",
    [
        "return lab.deep.losses.q",
        "from lab.deep.losses import q; return q",
        "import lab.deep.losses as own; return own.g()",
        "return lab.late()",
        "return lab.table()",
    ],
)
def test_a_users_package_is_followed_however_it_is_reached(tmp_path, monkeypatch, body):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab" / "deep").mkdir(parents=True)
    (tmp_path / "lab" / "__init__.py").write_text(
        "from pathlib import Path\n"
        "def late():\n from .deep import losses\n return losses.g()\n"
        "def table(): return int((Path(__file__).parent / 'q.txt').read_text())"
    )
    found = []
    for q in (1, 2, 1):
        (tmp_path / "lab" / "deep" / "losses.py").write_text(f"q = {q}\ndef g(): return q")
        (tmp_path / "lab" / "q.txt").write_text(str(q))
        top = "import lab.deep.losses" if body.startswith("return lab.deep") else "import lab"
        function = defined(f"{top}\ndef f(): {body}")
        found.append(CodeDigest(function).value)
        assert function() == q and CodeDigest(function).value == found[-1]
        for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
            del sys.modules[name]
    assert found[0] == found[2] != found[1]


@pytest.mark.parametrize(
    "read",
    [
        "study.settings.checkpoints",
        "study.settings.model_dump()",
        "dict(study.settings.training)",
        "getattr(study.settings.training, 'epo' + 'chs'.lower())",
        "study.settings.training.epochs, study.settings.seeds",
    ],
)
def test_the_settings_that_it_reads_count_and_the_kernels_seeds_do_not(study_file, read):
    studies = [reopen(study_file, seeds=seeds) for seeds in (0, [0, 1])]
    studies.append(reopen(study_file, "training.epochs=9"))
    found = [CodeDigest(defined(f"def f(): return {read}", study=each)).value for each in studies]
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (
            "stream = (n for n in Y)\ndef f(z, t): return next(stream)",
            "generator, through `stream`",
        ),
        ("g = np.frompyfunc(lambda a: a, 1, 1)\ndef f(z, t): return g(z)", "through `g`"),
        ("def f(z, t): return globals()['q']", "`globals`"),
        ("import os\ndef f(z, t): return float(os.environ['Q'])", "`environ`"),
        ("def f(z, t): return study.history('teacher', 0)", "`study.history`"),
        ("def f(z, t): return study.results.values(['teacher'])", "Results, through `study`"),
    ],
)
def test_what_cannot_be_hashed_is_refused_by_name_but_not_in_a_schedule(study, source, named):
    function = defined(source, study=study)
    with pytest.raises(UserError, match=f"^mine, seed 0, stage 1: `f` reads .*{named}.* Outside"):
        study.train("mine", [Stage(study.cohort.train, loss=function)])
    assert CodeDigest(function, mappings=False).value


@pytest.fixture
def heads(tmp_path):
    return reopen(study_file_of(tmp_path, "embeddings"), seeds=[0, 1])


def test_orders_that_read_other_rows_are_other_models(heads):
    train = heads.cohort.train
    for level in (1, 2):
        chosen = train.index[train.level == level]
        order = lambda epoch: np.resize(np.flatnonzero(train.index.isin(chosen)), epoch.size)  # noqa: B023, E731
        heads.train(f"level {level}", [Stage(train, order=order, adaptive=True)])
        assert set(heads.order(f"level {level}", 0).ravel()) == set(chosen)


def test_state_may_not_pass_from_one_seed_to_the_next(heads):
    def new_order():
        past = []

        def order(epoch):
            past.append(epoch.losses)
            return np.argsort(np.mean(past, axis=0))

        return order

    train = heads.cohort.train
    with pytest.raises(UserError, match=r"seed 1, stage 1: its `order` reads `past`, which has ch"):
        heads.train("shared", [Stage(train, order=new_order(), adaptive=True)])
    heads.train("own", lambda seed: [Stage(train, order=new_order(), adaptive=True)])
    assert len(trained(heads.out)) == 2


class Learnt(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.heat = torch.nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return -(targets * (logits * self.heat).log_softmax(dim=1)).sum(dim=1)


@pytest.mark.parametrize("kind", ["pixels", "embeddings"])
def test_a_parameter_that_would_never_move_is_refused(tmp_path, kind):
    study = reopen(study_file_of(tmp_path, kind))
    train, leaf, frozen = study.cohort.train, torch.ones((), requires_grad=True), Learnt()
    slips = [
        {"loss": Learnt()},
        {"loss": lambda z, t: (leaf * z - t).square().sum(dim=1)},
        {"loss": lambda z, t: (torch.nn.PReLU()(z) - t).square().sum(dim=1)},
    ]
    slips += [{"augment": lambda images, noise: images * leaf}] * (kind == "pixels")
    for slip in slips:
        with pytest.raises(UserError, match=r"^mine, seed 0, stage 1: .* a parameter.*never move"):
            study.train("mine", [Stage(train, **slip)])
    study.train("mine", [Stage(train, loss=frozen.requires_grad_(False))])
    assert len(trained(study.out)) == 1


def test_a_score_may_not_read_another_run_behind_its_key(heads):
    for arm, size in (("vanilla", None), ("teacher", 8)):
        heads.train(arm, [Stage(heads.cohort.train, size=size)])
    with pytest.raises(UserError, match="reads 'teacher', seed 0"):
        heads.remember("vanilla", 0, "mine", lambda: heads.history("teacher", 0))
    taught = heads.history("teacher", 0)
    found = heads.remember("vanilla", 0, "mine", lambda: heads.history("vanilla", 0) - taught)
    np.testing.assert_array_equal(found, heads.history("vanilla", 0) - taught)

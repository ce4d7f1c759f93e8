"""What a user's editor and type checker see."""

import inspect
import typing

import flowrecon as fr
from tests.data import ROOT
from tests.released import surface

LOSSES = [name for name in fr.__all__ if name.endswith("_loss")]


def test_star_import_brings_the_packages_and_leaves_pythons_io_alone():
    namespace = {}
    exec("import io\nfrom flowrecon import *", namespace)
    assert namespace["io"].StringIO
    assert (namespace["objective"], namespace["ops"]) == (fr.objective, fr.ops)
    assert all(getattr(fr.ops, name) is namespace[name] for name in fr.ops.__all__)


def classes_in(hint):
    if inspect.isclass(hint):
        yield hint
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(part)


def test_every_class_that_a_public_signature_names_is_exported():
    public = [surface.find(name) for name in surface.public_names()]
    annotated = [thing for thing in public if inspect.isfunction(thing)]
    for cls in filter(inspect.isclass, public):
        members = [getattr(cls, name) for name in ("__init__", *surface.members(cls))]
        annotated += filter(
            inspect.isroutine, [getattr(m, "fget", getattr(m, "func", m)) for m in members]
        )
    hints = [hint for function in annotated for hint in typing.get_type_hints(function).values()]
    ours = {cls for hint in hints for cls in classes_in(hint) if "flowrecon" in cls.__module__}
    assert fr.objective.View in ours
    assert ours - set(public) == set()


def test_mypy_knows_the_result_of_each_reduction(tmp_path, monkeypatch):
    from mypy import api

    lines = ["from typing import Any, assert_type", "from torch import Tensor"]
    lines += ["import flowrecon as fr", "def use(x: Tensor, chosen: str) -> None:"]
    for name in LOSSES:
        call = f"fr.{name}({'[x]' if name == 'minimum_loss' else 'x, x'}"
        lines += [
            f"    assert_type({call}), Tensor)",
            f"    assert_type({call}, reduction='mean'), Tensor)",
            f"    assert_type({call}, reduction='none'), Tensor)",
            f"    assert_type({call}, reduction='batch'), fr.WeightedSum)",
            f"    assert_type({call}, reduction=chosen), Any)",
            f"    {call}, no_such_option=1)  # type: ignore[call-overload]",
        ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    monkeypatch.chdir(ROOT)
    report, errors, status = api.run([str(tmp_path / "user.py")])
    assert status == 0, report + errors

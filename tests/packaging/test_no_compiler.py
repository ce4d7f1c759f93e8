from tests.data import ROOT


def test_without_a_compiler_the_demo_runs_on_kornia_with_one_warning(user):
    bare = {"PATH": str(user.bin), "CXX": ""}
    assert user.install(ROOT, **bare) == ["flowrecon"]
    backend, warnings = user.demo(**bare)
    assert backend == "kornia"
    assert len(warnings) == 1
    assert "no working C++ compiler" in warnings[0]

"""A program that was written against a release keeps working. Anything may be added."""

import pytest

from tests.released import surface

REQUIRED = None
# The changelog says how `flowrecon train` and `flowrecon apply` replace these.
REMOVED_SCRIPTS = {"train_pwcnet", "apply_pwcnet"}


def breaks(old, new):
    """The parameters through which a call that fitted the old signature could now fail."""
    by_name = {parameter[0]: parameter for parameter in new}
    for position, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            kept = any(parameter[1] == kind for parameter in new)
        elif name not in by_name or default not in (REQUIRED, by_name[name][2]):
            kept = False
        else:
            in_place = [parameter[:2] for parameter in new[position:][:1]] == [[name, kind]]
            kept = kind == "KEYWORD_ONLY" or in_place
        if not kept:
            yield name
    for name, kind, default in new:
        if default is REQUIRED and not kind.startswith("VAR_") and name not in [p[0] for p in old]:
            yield name


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=1, e=0, *, c=2, d=3: 0, []),
        (lambda a, b=2, *, c=2: 0, ["b"]),
        (lambda a, e=0, b=1, *, c=2: 0, ["b"]),
        (lambda a, *, b=1, c=2: 0, ["b"]),
        (lambda a, b=1, *, d: 0, ["c", "d"]),
    ],
)
def test_what_counts_as_a_break(new, broken):
    old = surface.signature(lambda a, b=1, *, c=2: 0)
    assert list(breaks(old, surface.signature(new))) == broken


def test_exports_stay(release):
    assert set(release["exports"]) - set(surface.public_names()) == set()


def test_definitions_take_the_same_calls(release):
    for path, old in release["definitions"].items():
        # The first record has other functions by their modules' paths. The manual shows only one.
        if path not in (*release["exports"], "flowrecon.io.video.video_writer"):
            continue
        new = surface.describe(surface.find(path))
        assert list(breaks(old["signature"], new["signature"])) == [], path
        assert new.get("fields") == old.get("fields"), path
        for name, signature in old.get("members", {}).items():
            broken = list(breaks(signature or [], new["members"][name] or []))
            # Its default went from False to None, which makes the plain mean exact under DDP.
            assert broken == [] or (name, broken) == ("mean", ["distributed"]), (path, name)


def test_commands_take_the_same_words(release):
    for name, old in release["commands"].items():
        if name in REMOVED_SCRIPTS:
            continue
        new = surface.parameters(surface.command(name))
        for word, entry in old.items():
            assert set(entry["choices"]) <= set(new[word]["choices"]), (name, word)
            assert new[word]["required"] <= entry["required"], (name, word)
            free = {"choices": 0, "required": 0}
            if (name, word) == ("flowrecon fit", "--device"):
                free["default"] = 0  # it now takes a GPU if there is one, as the changelog says
            assert new[word] | free == entry | free, (name, word)
        assert [word for word in new if word not in old and new[word]["required"]] == [], name


def test_schemas_stay(release):
    assert {name: surface.schema(name) for name in release["schemas"]} == release["schemas"]

"""A pytest plugin whose option ``--short`` leaves out the tests that CI has no time for."""


def pytest_addoption(parser):
    parser.addoption("--short", action="store_true", help="leave out what CI has no time for")


def is_long(item, spare_libraries):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {value for value in parameters if isinstance(value, str)}
    if names & set(spare_libraries) and not item.get_closest_marker("every_library"):
        return True
    return any(not mark.args or names & set(mark.args) for mark in item.iter_markers("long"))


def pytest_collection_modifyitems(config, items):
    if config.getoption("short"):
        from tests.backends import CPU

        kept, dropped = [], []
        for item in items:
            (dropped if is_long(item, CPU[1:]) else kept).append(item)
        config.hook.pytest_deselected(items=dropped)
        items[:] = kept

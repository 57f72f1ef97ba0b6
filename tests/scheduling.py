"""A pytest plugin that marks the tests that need the datasets, and groups tests for xdist."""

import pytest


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if "data" in getattr(item, "fixturenames", ()) and "data" not in _parameters(item):
            item.add_marker("datasets")
        # A family's models and a module's fixtures are slow to make, so one worker makes each.
        if not item.get_closest_marker("xdist_group"):
            group = _parameters(item).get("family", item.path.stem)
            item.add_marker(pytest.mark.xdist_group(group))


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}

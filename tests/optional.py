"""A pytest plugin that skips what needs a missing package, except in CI, which has them all."""

import os
import re

import pytest

PACKAGES = {"av", "cv2", "h5py", "hypothesis", "kornia", "lightning", "markdown_it", "matplotlib"}
PACKAGES |= {"mypy", "onnx", "onnxruntime", "onnxscript", "pytorch_msssim", "tifffile"}
PACKAGES |= {"imagecodecs"}
# Python's messages, and that of flowrecon's extras. Each may come from a child process.
MISSING = re.compile(
    r"No module named '(\w+)|import of (\w+) halted|need the package (\w+)\. Install"
)


def skip_if_a_package_is_missing(report, path):
    if not report.failed or os.environ.get("CI"):
        return report
    for found in MISSING.findall(str(report.longrepr)):
        if (name := "".join(found)) in PACKAGES and not _installed(name):
            report.outcome = "skipped"
            report.longrepr = str(path), 0, f"Skipped: {name} is not installed"
    return report


def _installed(name):
    try:
        return bool(__import__(name))
    except ModuleNotFoundError:
        return False


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_if_a_package_is_missing((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_if_a_package_is_missing((yield), item.path)

"""A pytest plug-in for CI, where everything is installed: a skipped test fails."""

import re

import pytest

# The processor may lack AVX-512, and a test too large for two ranks runs in the pass with four.
EXCUSED = re.compile(r"AVX-?512|requires [34] MPI processes", re.IGNORECASE)


def refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not EXCUSED.search(reason):
            report.outcome, report.longrepr = "failed", f"no test may skip here. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))

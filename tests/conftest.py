"""Options shared by every test. Needs only pytest, so that it loads on a bare GPU node."""

import pytest

NO_GPU = "no GPU"


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips",
        action="store_true",
        help=f"fail every skipped test whose reason does not hold the words '{NO_GPU}'",
    )


def fail_if_skipped(report, config):
    forbidden = config.getoption("--forbid-skips") and NO_GPU not in str(report.longrepr)
    if report.skipped and forbidden:
        report.outcome = "failed"
        report.longrepr = f"skipped under --forbid-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session", params=["model", "tree"])
def method(request):
    return request.param

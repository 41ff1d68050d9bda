# Run marked tests inside the emulated host.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A pytest plugin. One boot of the emulated host runs a second pytest on all the tests that need
it. That one prints its reports on the console, and this one logs them as its own."""

import contextlib
import json
import sys

import pytest

from lib.apparmor import apparmor_packages
from lib.guest.console import ConsoleError
from lib.guest.debian import debian_base
from lib.guest.host import EmulatedHost, kvm_works
from lib.guest.machine import RETRY_NOTICE, inside_emulated_host
from lib.libvirt_domain import guest_agent
from lib.libvirt_host import recent_libvirt
from lib.libvirt_setup import recent_storage_driver

_REPORT_MARK = "@@report "


def _host_for(item):
    """Which emulated host a test needs: "stock", "recent", "rich", or "" for none."""
    if marker := item.get_closest_marker("emulated_host"):
        return "recent" if marker.kwargs.get("recent_kernel") else "stock"
    if (marker := item.get_closest_marker("kvm")) and not kvm_works():
        return "rich" if marker.kwargs.get("rich_cpu") else "stock"
    return ""


class _Inside:
    """The part that runs in the emulated host."""

    def __init__(self, config):
        self._config = config

    def pytest_runtest_logreport(self, report):
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        print(f"{_REPORT_MARK}{json.dumps(data)}", flush=True)


class _Outside:
    """The part that runs on the real machine."""

    def __init__(self, config):
        self._config = config
        self._host = None
        self._remaining = []  # what the running host has yet to report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items.sort(key=_host_for)

    def _start_host(self, first):
        items = first.session.items
        self._remaining = [item for item in items[items.index(first):]
                           if _host_for(item) == _host_for(first)]
        if any(item.get_closest_marker("debian") for item in self._remaining):
            with contextlib.suppress(pytest.skip.Exception):  # which the tests then do inside
                debian_base()
        if any(item.get_closest_marker("libvirt") for item in self._remaining):
            recent_libvirt()
            recent_storage_driver()
            guest_agent()
        if any(item.get_closest_marker("apparmor") for item in self._remaining):
            apparmor_packages()
        argv = [sys.executable, "-m", "pytest", "--full", "-s", "-qq", "--no-summary",
                "-p", "no:cacheprovider", f"--tb={self._config.getoption('tbstyle')}",
                *(f"{self._config.rootpath}/{item.nodeid}" for item in self._remaining)]
        self._host = EmulatedHost(argv, recent_kernel=_host_for(first) == "recent",
                                  rich_cpu=_host_for(first) == "rich",
                                  variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})

    def _stop_host(self):
        if self._host:
            self._host.__exit__(None, None, None)
            self._host = None

    def _receive(self, item, output):
        """Yield the test's reports, and add what it prints to `output`."""
        for line in self._host.lines():
            text, mark, data = line.partition(_REPORT_MARK)
            if not mark:
                output.append(text)
                if self._config.getoption("capture") == "no":
                    print(text, flush=True)
                continue
            report = self._config.hook.pytest_report_from_serializable(config=self._config,
                                                                       data=json.loads(data))
            assert report.nodeid == item.nodeid, f"the emulated host ran {report.nodeid} instead"
            if report.skipped and isinstance(report.longrepr, list):
                report.longrepr = tuple(report.longrepr)  # as it was before JSON
            yield report
            if report.when == "teardown":
                return
        raise ConsoleError(f"pytest ended early, with status {self._host.status}")

    def _run(self, item):
        output = []
        try:
            if not self._host:
                self._start_host(item)
            reports = list(self._receive(item, output))
            self._remaining.remove(item)
        except AssertionError as error:
            self._remaining = []
            reports = [pytest.TestReport(item.nodeid, item.location, {}, "failed",
                                         f"in the emulated host: {error}", "call")]
        if not self._remaining:
            self._stop_host()
        for report in reports:
            report.sections.append(("Captured stdout in the emulated host", "\n".join(output)))
        return reports

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        if not _host_for(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._run(item):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_sessionfinish(self):
        self._stop_host()

    def pytest_terminal_summary(self, terminalreporter):
        reports = terminalreporter.getreports("")  # the last one of a test has all its output
        for report in reports:
            if report.when == "teardown":
                for line in report.capstdout.splitlines():
                    if line.startswith(RETRY_NOTICE):
                        terminalreporter.write_line(f"{report.nodeid}: {line}")


def plugin_for(config):
    return _Inside(config) if inside_emulated_host() else _Outside(config)

"""A pytest plugin that writes each result at once, so that a run which is cut short still has them."""

import json


class Results:
    def __init__(self, path):
        self.path = path

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            row = {"name": report.nodeid, "outcome": report.outcome, "seconds": report.duration}
            with self.path.open("a") as file:
                print(json.dumps(row | ({} if report.passed else {"detail": report.longreprtext})), file=file)

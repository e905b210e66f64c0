"""A report from the results that a run or a study stored."""

from pathlib import Path

from fedward.core.errors import UserError
from fedward.report.findings import FILE_NAME, Findings
from fedward.report.page import write_report
from fedward.report.run_folder import METRICS, read_history, read_results
from fedward.report.study_page import write_study


def rewrite(folder: Path) -> None:
    if findings := read_results(Findings, folder / FILE_NAME):
        write_study(findings, folder)
    elif history := read_history(folder):
        write_report(history, folder)
    else:
        raise UserError(f"{folder} has neither a run's {METRICS} nor a finished study's {FILE_NAME}.")

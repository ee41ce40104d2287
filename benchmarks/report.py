"""The report's time and size on a large table, and its behaviour in headless Chromium at two widths.

It needs a `cpu` table and predictor in the work folder, which it copies, and Debian's `chromium` or another --browser.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from import_scale import run, write_table
from playwright.sync_api import sync_playwright
from suites import real_models

from hwprof.data.workdir import Workdir

WIDTHS = {"phone": 360, "desktop": 1280}


def inspect(page_file, browser, pictures):
    for name, width in WIDTHS.items():
        page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.on("console", lambda message, seen=errors: seen.append(message.text))
        page.on("pageerror", lambda error, seen=errors: seen.append(str(error)))
        page.goto(page_file.as_uri())
        sorts = []
        for descending in (False, True):
            page.locator("table.sortable th button").nth(1).click()
            values = page.locator("table.sortable tbody td:nth-child(2)").evaluate_all(
                "cells => cells.map(cell => Number(cell.dataset.value))"
            )
            sorts.append(len(values) > 2 and values == sorted(values, reverse=descending))
        page.screenshot(path=pictures / f"report-{name}.png", full_page=True)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        overflow = page.evaluate("document.documentElement.scrollWidth") - width
        outside = [url for url in requests if url != page_file.as_uri() and not url.startswith("data:")]
        print(f"{name}: requests {outside}, messages {errors}, sorts both ways: {all(sorts)}, {overflow} px too wide")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir")
    parser.add_argument("--rows", type=int, default=100_000, help="to import and fit beside the folder's own")
    parser.add_argument("--browser", default=shutil.which("chromium"))
    options = parser.parse_args()
    source = Workdir(options.workdir).root.resolve()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        where, out = ("--workdir", shutil.copytree(source, Path(scratch, "work"))), source / "report.html"
        if options.rows:
            write_table(table := Path(scratch, "table.csv"), options.rows)
            run("import", table, "--device", "made-up", *where)
            run("fit", "--device", "made-up", *where)
        models = [shutil.copy(path, scratch) for path in real_models()]
        seconds, gigabytes = run("report", *models, "--out", out, *where)
        print(f"{len(models)} models: {seconds:.1f} s, {gigabytes:.2f} GB, and {out.stat().st_size / 1e6:.2f} MB.")
        inspect(out, playwright.chromium.launch(executable_path=options.browser), source)
    print(f"The page and its pictures are in {source}.")


if __name__ == "__main__":
    main()

"""report.html, as text and in Chromium."""

import base64
import html
import re
import shlex
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from opbench.core.errors import Failure
from opbench.core.record import Fingerprint, SourceFile
from opbench.report import write_report
from opbench.report.render.characters import printable
from tests.report.shapes import HORIZON, in_time, plate, rolled, rollout_study
from tests.report.synthetic import AWKWARD, awkward_study, record, save


def test_the_page_is_self_contained_and_keeps_text_as_text(tmp_path):
    write_report(save(tmp_path, awkward_study()))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert page.count("<script>") == 1
    commands = re.findall('<pre class="command">(.*?)</pre>', page, flags=re.DOTALL)
    assert {tuple(shlex.split(html.unescape(command))[3:]) for command in commands} >= {
        ("my data; echo $HOME.npz", label) for label in AWKWARD
    }


def test_a_folder_without_any_result_still_gets_its_page(tmp_path):
    write_report(
        save(
            tmp_path,
            [
                record(
                    error=None,
                    status="failed",
                    failure=Failure(kind="error", message="no such file"),
                )
            ],
        )
    )
    assert "no such file" in (tmp_path / "report.html").read_text("utf-8")
    assert not list(tmp_path.glob("figures/*"))


def test_the_page_gives_the_digests_of_a_users_files(tmp_path):
    files = {"net": SourceFile(path="net.py", syntax="0123abcd")}
    write_report(
        save(tmp_path, [record("fno"), record("mine", fingerprint=Fingerprint(sources=files))])
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall("<summary>Digests</summary>(.*?)</details>", page) == ["net.py=0123abcd"]


def test_the_page_holds_a_film_that_is_clear_after_a_blow_up(tmp_path):
    shared = in_time((64, 64))
    write_report(save(tmp_path, [rolled("a", shared, blow_up=4), rolled("b", shared, blow_up=7)]))
    assert {"error-step", "rollout"} < {path.stem for path in tmp_path.glob("figures/*.pdf")}
    frames = [image[::16, 0, 3].astype(bool).sum() for image in film_images(tmp_path)]
    assert frames == [6, 3, 3, 6, 6]


def test_the_pages_film_of_a_mesh_is_clear_in_its_hole(tmp_path):
    nodes = plate(16)
    write_report(save(tmp_path, [rolled("fno", in_time(nodes=nodes), nodes=nodes)]))
    for image in film_images(tmp_path):
        side = image.shape[1]
        opacity = image[..., 3].reshape(HORIZON, side, side)
        assert not opacity[:, side // 2, side // 2].any()
        assert opacity[:, side // 5, side // 5].all()


def film_images(folder):
    page = (folder / "report.html").read_text("utf-8")
    encoded = re.findall(r"url\(data:image/png;base64,(.*?)\)", page)
    assert encoded
    return [
        np.asarray(Image.open(BytesIO(base64.b64decode(png))).convert("RGBA")) for png in encoded
    ]


@pytest.mark.external
def test_the_page_in_chromium(tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on PATH"
    write_report(save(tmp_path, awkward_study()))
    (tmp_path / "alone").mkdir()
    address = (tmp_path / "report.html").rename(tmp_path / "alone/report.html").as_uri()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        context = browser.new_context(
            offline=True, permissions=["clipboard-read", "clipboard-write"]
        )
        page = context.new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)

        assert page.evaluate("window.broken") is None
        labels = page.locator("section.table").first.locator("tbody th").all_text_contents()
        assert all(any(one.startswith(printable(label)) for one in labels) for label in AWKWARD)
        for first in (".opening table", ".opening img", ".opening .warning"):
            assert page.locator(first).first.is_visible()
        assert page.locator(".opening img").bounding_box()["y"] < 300
        assert not any(note.is_visible() for note in page.locator("ul.notes").all())
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(list(tmp_path.glob("figures/*.png")))
        assert all(widths)

        for number, name in enumerate(["table.tex", "table-costs.tex"]):
            if number:
                page.evaluate("navigator.clipboard.writeText = undefined")
            button = page.locator("button.copy").nth(number)
            button.click()
            page.wait_for_function("b => b.textContent == 'Copied'", arg=button.element_handle())
            copied = page.evaluate("navigator.clipboard.readText()")
            assert copied.strip() == (tmp_path / name).read_text().strip()

        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert not errors
        browser.close()


@pytest.mark.external
@pytest.mark.parametrize("motion", ["no-preference", "reduce"])
def test_the_film_plays_pauses_and_scrubs(tmp_path, motion):
    from playwright.sync_api import sync_playwright

    write_report(save(tmp_path, rollout_study((64, 64))[:3]))
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(offline=True, reduced_motion=motion).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.clock.install(time=0)
        page.clock.pause_at(1)
        page.goto((tmp_path / "report.html").as_uri())
        button, slider, step = (
            page.locator(f".film {tag}") for tag in ("button", "input", "output")
        )

        page.clock.run_for(700)
        assert step.text_content() == ("Step 8" if motion == "reduce" else "Step 2")
        before = page.locator(".frames").first.screenshot()
        slider.fill("4")
        page.clock.run_for(700)
        assert (button.text_content(), step.text_content()) == ("Play", "Step 5")
        assert page.locator(".frames").first.screenshot() != before
        button.click()
        page.clock.run_for(400)
        assert (button.text_content(), step.text_content()) == ("Pause", "Step 6")

        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert not errors
        browser.close()

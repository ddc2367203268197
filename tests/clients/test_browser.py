"""The report page in headless Chromium, which is shown local files only."""

import shutil

import pictured
import pytest
from playwright.sync_api import expect, sync_playwright

NO_NETWORK = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]

# WCAG's contrast ratio of the least legible text, against the nearest background behind it.
LOWEST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((value) => value / 255).map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4))
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? ground(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE);
  return [...document.querySelectorAll("body :not(script, title)")].filter(hasText).map((element) => {
    const style = getComputedStyle(element);
    const pair = [element instanceof SVGElement ? style.fill : style.color, ground(element)].map(luminance);
    return [Math.max(...pair) / Math.min(...pair), element.outerHTML];
  }).sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "there is no chromium on the PATH; run scripts/deps.sh viewers"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=NO_NETWORK)


@pytest.fixture
def show(browser):
    """Opens a trace's page. Any error in it, or request for another file, fails the test."""
    pages, faults = [], []

    def show(trace, env=None, **options):
        address = pictured.write_page(trace, env).as_uri()
        page = browser.new_page(**{"viewport": {"width": 1366, "height": 768}, "offline": True} | options)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url != address and faults.append(request.url))
        page.goto(address)
        pages.append(page)
        return page

    yield show
    for page in pages:
        page.close()
    assert faults == []


def press_every_button(page):
    page.evaluate("""() => {
      for (const tab of [null, ...document.querySelectorAll(".tab")]) {
        tab?.click();
        for (const button of document.querySelectorAll("main button:not(.tab), main input")) button.click();
      }
    }""")


def test_a_deadlock_s_first_screen_has_the_verdict_the_cycle_and_the_source(bench, show):
    page = show(pictured.deadlock(bench))
    expect(page.locator("h1")).to_contain_text("Deadlock")
    expect(page.locator("#verdict .advice")).to_be_in_viewport(ratio=1)
    members = page.locator("#waits .box", has_text="cycle")
    expect(members).to_have_count(2)
    for member in members.all():
        expect(member).to_be_in_viewport(ratio=1)

    marked_lines = page.locator(".inspector .here:visible")
    page.locator("#waits .box", has_text="update_policy").click()
    expect(marked_lines).to_contain_text(["with buffer_lock:"])
    page.get_by_role("button", name="waits for the exit").click()
    expect(marked_lines).to_contain_text(["worker.join()"])
    page.locator("#waits .label.highlighted").first.click()
    expect(marked_lines).to_have_count(2)
    assert len({line.split()[-1] for line in marked_lines.all_inner_texts()}) == 1  # one lock, twice


def test_out_of_memory_opens_on_the_chart(bench, show):
    page = show(pictured.out_of_memory(bench))
    expect(page.locator(".plot")).to_be_in_viewport(ratio=1)
    for words in ("capacity", "128 MiB failed", "evaluate"):
        expect(page.locator(".plot text", has_text=words)).to_be_visible()
    page.locator(".flame .cell", has_text="evaluate").click()
    expect(page.locator(".inspector")).to_contain_text("out_of_memory.cpp")
    press_every_button(page)


def test_a_culprit_that_grew_suddenly_is_named_on_the_chart(bench, show):
    stall = {"SIMULATED_CUDA_STALL": "cuMemAlloc:32:300"}  # after the weights
    page = show(bench.record([bench.build / "examples/out_of_memory"], stall, status=None))
    expect(page.locator(".plot text", has_text="evaluate")).to_be_visible()


def test_the_keyboard_reaches_each_picture(bench, show):
    page = show(pictured.eight_workers(bench))
    reached = set()
    while not page.evaluate("document.activeElement.matches('.track button')"):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.classList[0]"))
    assert {"box", "label", "who", "bar"} <= reached
    page.keyboard.press("Enter")
    expect(page.locator(".inspector h2")).to_contain_text("waits for process")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".inspector h2")).not_to_contain_text("waits for process")


@pytest.mark.parametrize("record", [pictured.eight_workers, pictured.out_of_memory])
def test_text_is_legible_in_light_and_dark_and_fits_a_narrow_window(bench, show, record):
    trace = record(bench)
    grounds = set()
    for scheme, width in [("light", 1366), ("dark", 480)]:
        page = show(trace, color_scheme=scheme, viewport={"width": width, "height": 768})
        ratio, element = page.evaluate(LOWEST_CONTRAST)
        assert ratio >= 4.5, element
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2


def test_names_stay_text(bench, show):
    page = show(pictured.odd_names(bench))
    press_every_button(page)
    page.locator("#waits .box").first.click()
    expect(page.locator(".inspector")).to_contain_text("<img src=x onerror=window.injected=1>")
    expect(page.locator(".inspector")).to_contain_text("<script>window.injected = 1</script>")
    assert page.locator("img, b").count() == 0 and page.evaluate("window.injected") is None


def test_without_graphviz_the_arrows_are_listed(bench, show):
    page = show(pictured.deadlock(bench), {"PATH": bench.folder})
    expect(page.locator("#waits li")).to_have_count(3)
    page.locator("#waits .box", has_text="update_policy").first.click()
    expect(page.locator(".inspector .here:visible")).to_contain_text(["with buffer_lock:"])


def test_without_scripts_the_page_is_the_plain_report(bench, show):
    trace = pictured.odd_names(bench)
    page = show(trace, java_script_enabled=False)
    assert page.locator("body").inner_text().splitlines()[0] == trace.text("report").splitlines()[0]


def test_a_healthy_job_gets_no_alarm(bench, show):
    for command in (["true"], pictured.python_job("hand_over")):
        page = show(bench.record(command))
        expect(page.locator("h1")).to_contain_text("No errors or warnings")
        expect(page.locator(".cause, .badge")).to_have_count(0)
        press_every_button(page)


def test_a_crash_opens_on_the_path_from_the_user_s_line(bench, show):
    command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *bench.scenario("crashes", "in_cuda_call")]
    page = show(bench.record(command, status=None))
    expect(page.locator("#path .box").first).to_contain_text("Your code")
    expect(page.locator("#path .box.cause")).to_be_in_viewport(ratio=1)
    expect(page.locator("#lanes .state.cause")).to_contain_text("SIGSEGV in cudaMemcpy")
    press_every_button(page)


def test_an_exhausted_limit_opens_on_what_piled_up(bench, show):
    command = [
        "sh",
        "-c",
        'ulimit -c 0; exec "$@"',
        "sh",
        *bench.scenario("limits", "address_space_by_threads"),
    ]
    page = show(bench.record(command, status=None))
    for words in ("RLIMIT_AS", "pthread_create failed"):
        expect(page.locator(".plot text", has_text=words)).to_be_in_viewport()
    expect(page.locator(".plot .band.blamed")).to_have_count(1)
    press_every_button(page)


def test_a_frozen_job_opens_on_the_rank_that_did_not_come(bench, show):
    page = show(pictured.frozen_job(bench))
    odd = page.locator("#ranks .rank.cause")
    expect(odd).to_be_in_viewport(ratio=1)
    expect(odd).to_contain_text("Rank 3")
    expect(page.locator("#ranks .rank.waiting")).to_have_count(3)
    odd.click()
    expect(page.locator(".inspector .here:visible")).to_contain_text(["everyone.wait()"])


def test_many_ranks_are_a_grid_by_host_with_a_line_for_each_kind(bench, show):
    page = show(pictured.ranks_on_hosts(bench))
    expect(page.locator("#ranks .legend .row strong")).to_have_text(["Rank 2", "Ranks 0, 1 and 3-31"])
    expect(page.locator("#ranks .host .hint")).to_have_text([f"node{number}" for number in range(4)])
    expect(page.locator("#ranks .host .rank.cause")).to_be_in_viewport(ratio=1)
    page.locator("#ranks .host .rank").nth(7).focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator(".inspector")).to_contain_text("on node1")
    ratio, element = page.evaluate(LOWEST_CONTRAST)
    assert ratio >= 4.5, element


def test_a_crash_under_a_profiler_leads_from_the_user_s_line_into_the_profiler(bench, show):
    page = show(pictured.under_the_profiler(bench))
    expect(page.locator("#path .box strong")).to_have_text(["Your code", "The profiler, injected_tool.so"])
    expect(page.locator("#path .box").first).to_contain_text("run_layer")
    expect(page.locator("#path .box.cause")).to_be_in_viewport(ratio=1)


def test_a_new_gpu_opens_on_the_way_into_the_compiler(bench, show):
    page = show(pictured.new_gpu(bench))
    expect(page.locator("#verdict")).to_contain_text("Slow, not stuck")
    expect(page.locator("#path .box", has_text="libcublas.so.10")).to_be_in_viewport(ratio=1)
    expect(page.locator("#path .box.cause")).to_contain_text("ptxjitcompiler")

"""Opens pages in a real Chromium, and measures what a reader would find wrong with them."""

from axe_playwright_python.base import AXE_SCRIPT

PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 720}
HOSTILE = (
    "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
)

SERIOUS = ("serious", "critical")

# A slider of ipywidgets parks an unseen part, .noUi-origin, outside itself.
OVERFLOWS = """root => {
  const edge = Math.min(innerWidth, root.getBoundingClientRect().right) + 1;
  const isOver = e => e.getBoundingClientRect().right > edge
    || (e.clientWidth && !e.matches("input, select") && e.scrollWidth > e.clientWidth + 1);
  return [root, ...root.querySelectorAll(":not(svg *, .noUi-base *)")]
    .filter(e => e.checkVisibility() && isOver(e)).map(e => e.outerHTML.slice(0, 160));
}"""
CHART_FAULTS = """root => [...root.querySelectorAll("figure svg")].flatMap(svg => {
  if (!svg.checkVisibility()) return [];
  const frame = svg.getBoundingClientRect(), zoom = frame.width / svg.viewBox.baseVal.width;
  const texts = [...svg.querySelectorAll("text")]
    .filter(t => t.textContent && t.getAttribute("opacity") !== "0")
    .map(t => [t.textContent, t.getBoundingClientRect(), parseFloat(t.getAttribute("font-size"))]);
  const shared = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
  const collide = (a, b) => shared(a, b, "left", "right") > 1 && shared(a, b, "top", "bottom") > 2;
  return texts.flatMap(([text, box, size], at) => [
    (shared(box, frame, "left", "right") < box.width - 0.5
      || shared(box, frame, "top", "bottom") < box.height - 1) && `clipped: ${text}`,
    size * zoom < 9 && `too small, at ${(size * zoom).toFixed(1)} px: ${text}`,
    ...texts.slice(0, at).map(([other, its]) => collide(box, its) && `${text} overlaps ${other}`),
  ]).filter(Boolean);
})"""


def opened(browser, path, **options):
    """With the network blocked. Gives the page, and any errors or requests that it made."""
    page, faults = browser.new_context(offline=True, **options).new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url != path.as_uri() and faults.append(request.url))
    page.goto(path.as_uri())
    return page, faults


def unfold(page):
    """Every section, and the first of each other kind of fold."""
    page.evaluate("""() => {
      const others = [".code", ".quote", "details:not([class])", "details:not([class]) > details"];
      const firsts = others.map(kind => document.querySelector(kind));
      for (const fold of [...document.querySelectorAll(".fold"), ...firsts.filter(Boolean)])
        fold.open = true;
    }""")


def layout_faults(root):
    """What sticks out sideways or must be scrolled, and chart text that cannot be read."""
    return [*root.evaluate(OVERFLOWS), *root.evaluate(CHART_FAULTS)]


def serious_faults(page, within=None, rules=None):
    """By axe-core: by all of its rules, or by those named."""
    options = {"resultTypes": ["violations"]} | ({"runOnly": rules} if rules else {})
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    run = "([within, options]) => axe.run(within ?? document, options).then(r => r.violations)"
    serious = [v for v in page.evaluate(run, [within, options]) if v["impact"] in SERIOUS]
    return [
        (v["id"], v["nodes"][0]["html"][:200], v["nodes"][0]["failureSummary"]) for v in serious
    ]


def drop_the_unread(page):
    """axe-core passes over a picture's parts and what is folded, but takes long to do so."""
    unread = "svg[role=img] > *, details:not([open]) > :not(summary)"
    page.locator(unread).evaluate_all("parts => parts.forEach(part => part.remove())")

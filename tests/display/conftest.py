import pytest
from support.browsing import DESK


@pytest.fixture(scope="module")
def visit(browser):
    """Opens a file with the network blocked, and gives the page and its errors and requests.

    A module's tests share one page, since starting one costs more than most of them do.
    """
    page, faults, allowed = browser.new_context(offline=True).new_page(), [], set()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url not in allowed and faults.append(request.url))

    def visit(path, viewport=DESK):
        page.goto("about:blank")
        page.emulate_media(media="screen", color_scheme="light")
        page.set_viewport_size(viewport)
        faults.clear()
        allowed.clear()
        allowed.add(path.as_uri())
        page.goto(path.as_uri())
        return page, faults

    return visit

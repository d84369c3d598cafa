"""The console on a screen that is 360 pixels wide, and is touched."""

import pytest

from .steps import recover_from_a_wrong_url

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.mark.parametrize("store", ["postgresql"])
def test_a_customer_recovers_from_a_wrong_url_on_a_phone(serve, visit, site):
    api = serve("--allow-http")
    page = visit(api.console_url(), **PHONE)
    recover_from_a_wrong_url(page, api, site)
    # A phone lays a page out wider than its screen unless the page says otherwise, or if something sticks out.
    assert page.evaluate("innerWidth") == 360

"""Checks that a page can be read at each width that it is made for."""

# A phone, and two of the narrowest windows in which tables have all their columns.
WIDTHS = [360, 720, 800]

FIND_FAULTS = """() => {
    const faults = [];
    const mainShare = innerWidth < 720 ? 0.23 : 0.29;
    const report = (fault, element) => faults.push(`${fault}: ${element.outerHTML.slice(0, 200)}`);
    const sticksOut = (element) => element.scrollWidth > element.clientWidth + 1;

    if (sticksOut(document.documentElement)) faults.push("the page is wider than the window");
    for (const card of document.querySelectorAll(".card, .notice, .stats > div, :has(> table)")) {
        if (sticksOut(card)) report("its content is wider than it", card);
    }
    for (const cell of document.querySelectorAll("th, td")) {
        if (!cell.checkVisibility()) continue;
        if (sticksOut(cell)) report("it runs into the next cell", cell);

        // A column that is squeezed has only a few letters on each line.
        const leastWidth = cell.matches(".main") ? mainShare * cell.closest("table").clientWidth : 90;
        const hasLongWord = /\\S{16}/.test(cell.innerText) && !cell.querySelector(".unseen");
        if ((hasLongWord || cell.matches(".main")) && cell.clientWidth < leastWidth) report("it is squeezed", cell);
    }
    return faults;
}"""


def check_layout(page):
    """Ends at the page's own width, which is checked too."""
    own = page.viewport_size
    for width in [*(each for each in WIDTHS if each != own["width"]), own["width"]]:
        page.set_viewport_size(own | {"width": width})
        faults = page.evaluate(FIND_FAULTS)
        assert not faults, f"{page.url} at {width} pixels: {faults}"

"""The order of each row, and its largest values, on views."""

from patchkit.verify import case
from patchkit.verify.sweep import checked

VIEWS = ["packed", "permuted", "first_rows", "transposed"]


@case(view=VIEWS)
def argsort_views(g, view):
    g = checked(g)
    g.expect(g.argsort(scores(g, view), g.SORT_ORDER_DESC))


@case(view=VIEWS)
def top_k_views(g, view):
    g = checked(g)
    g.expect(g.top_k(scores(g, view), 3))


def scores(g, view):
    whole = g.distinct((16, 4, 3, 2))
    if view == "permuted":
        return g.permute(whole, 0, 2, 1, 3)
    if view == "transposed":
        return g.transpose(whole)
    return g.view_4d(whole, 16, 2, 3, 2, *whole.nb[1:], 0) if view == "first_rows" else whole

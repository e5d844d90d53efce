"""Flash attention with no mask, where nothing else hides the padding of the last tile of keys."""

from patchkit.verify import case
from patchkit.verify.sweep import checked

HEAD = 64


@case(backends="cpu", keys=[3, 64, 65], softcap=[0.0, 0.5])
def flash_attn_unmasked(g, keys, softcap):
    """With 64 queries, the CPU uses its tiled kernel."""
    g = checked(g)
    k, v = (g.random((HEAD, keys), low=0, type="f16") for _ in range(2))
    g.expect(g.flash_attn_ext(g.random((HEAD, 64)), k, v, None, HEAD**-0.5, 0.0, softcap))

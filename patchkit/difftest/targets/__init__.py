"""The targets that patchkit has, each put together from its parts. `built_in.py` lists them."""

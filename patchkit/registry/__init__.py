"""The registry on disk: reading and rewriting its TOML files."""

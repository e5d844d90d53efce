"""The CPU backend on other processors than this machine's."""

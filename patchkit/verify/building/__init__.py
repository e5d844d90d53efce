"""From a variant of the tree to libraries, compiling only what no earlier build has compiled."""

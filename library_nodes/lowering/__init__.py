"""How a node becomes tasklets and nested graphs, as far as the back ends have that in common."""

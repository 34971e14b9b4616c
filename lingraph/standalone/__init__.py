"""`lingraph.export`: a function or graph as C++ that builds and runs without Python."""

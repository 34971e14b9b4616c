// The kernels for large arrays of one type, ELEMENT.
#define LINGRAPH_PREBUILT

#include "cpu/decompositions.tpp"
#include "lapack/automatic.h"

template class lg::Primitives<ELEMENT>;
template const lg::Engine<ELEMENT>& lg::pure<ELEMENT>();
template const lg::Engine<ELEMENT>& lg::lapack<ELEMENT>();
template const lg::Engine<ELEMENT>& lg::automatic<ELEMENT>();

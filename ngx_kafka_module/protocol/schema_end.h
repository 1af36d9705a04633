/* Ends a reading of .def files. */

#undef STRUCT
#undef FIELD
#undef LIST
#undef ARRAY
#undef NESTED
#undef OPTIONAL
#undef END

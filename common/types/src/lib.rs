//! SQL values, their text and binary forms, casts, operators and functions.

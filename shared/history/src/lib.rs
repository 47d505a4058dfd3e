//! What history must become: changed rows, overrides, restore and erase.

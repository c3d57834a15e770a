"""Tables of tuned variants: their format, the lookup, and the tables that ship in this folder."""
